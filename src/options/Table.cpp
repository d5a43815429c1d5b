// Every option, once.
#include "options/Table.h"

#include "options/Precision.h"

namespace tencast {
namespace {

using Takers = std::vector<std::string>;

Takers with(Takers takers, const Takers &more) {
  takers.insert(takers.end(), more.begin(), more.end());
  return takers;
}

std::vector<OptionRow> makeTable() {
  // These compile ahead of time, for any CPU. A session compiles for this machine.
  const Takers compilers = {"compile", "inspect", "profile", "explain",
                            "check",   "bisect",  "reduce"};
  const Takers sessions = {"run", "bench", "InferenceSession"};
  const Takers compilersAndSessions = with(compilers, sessions);
  const Takers importers = with(compilersAndSessions, {"calibrate"});
  const std::string corpus = "mlgo corpus"; // It passes them on to `compile`.

  return {
      {.field = &Options::dims,
       .group = OptionRow::Ports,
       .takenBy = with(importers, {corpus}),
       .keyword = "dims",
       .flag = "--dim",
       .form = "NAME=N",
       .help = "Fix a free dimension, or bound it by an inclusive range",
       .example = "seq=1..512",
       .isPerEntry = true},
      {.field = &Options::inputShapes,
       .group = OptionRow::Ports,
       .takenBy = with(compilers, {"run", "bench", "calibrate", corpus}),
       .keyword = "shapes",
       .flag = "--shape",
       .form = "INPUT=SHAPE",
       .help = "Set an input's whole shape",
       .example = "x=1x3x224x224",
       .isPerEntry = true},
      {.field = &Options::constants,
       .group = OptionRow::Ports,
       .takenBy = with(importers, {corpus}),
       .keyword = "constants",
       .flag = "--const",
       .form = "INPUT=VALUE",
       .help = "Compile an input in as a constant, so that calls no longer give it",
       .example = "sr=16000, size=1,3,8 or mask=mask.npy",
       .inBundle = "constants and outputs were set",
       .isPerEntry = true},
      {.field = &Options::outputs,
       .group = OptionRow::Ports,
       .takenBy = importers,
       .keyword = "outputs",
       .flag = "--output",
       .form = "NAME",
       .help = "Keep only the named outputs, in the order given, and what they need",
       .inBundle = "constants and outputs were set",
       .isSelection = true,
       .isPerEntry = true},

      {.field = &Options::calibration,
       .group = OptionRow::Precision,
       .takenBy = with(compilersAndSessions, {corpus}),
       .keyword = "quantize",
       .flag = "--quantize",
       .form = "PROFILE",
       .help = "Multiply in int8, within the ranges that `tencast calibrate` wrote to this file",
       .noun = "a calibration profile",
       .inBundle = "precision was set",
       .isPerEntry = true},
      {.field = &Options::weights,
       .group = OptionRow::Precision,
       .takenBy = with(compilersAndSessions, {corpus}),
       .keyword = "weights",
       .flag = "--weights",
       .form = "TYPE",
       .help = "Quantise only the weights and the embedding tables, and still compute in floats",
       .choices = {"int8", "int4"},
       .noun = "the weights",
       .inBundle = "precision was set"},
      {.field = &Options::precision,
       .group = OptionRow::Precision,
       .takenBy = with(compilersAndSessions, {corpus}),
       .keyword = "precision",
       .flag = "--precision",
       .form = "TYPE",
       .help = "Round the factors of products with weights to this type, and sum in float32 "
               "(default: float32, which keeps the model's own types)",
       .choices = {roundingNames.begin(), roundingNames.end()},
       .noun = "the precision",
       .inBundle = "precision was set"},
      {.field = &Options::floatNodes,
       .group = OptionRow::Precision,
       .takenBy = with(importers, {corpus}),
       .keyword = "keep_float",
       .flag = "--keep-float",
       .form = "NODE",
       .help = "Leave the named nodes at the model's own precision; * matches any text",
       .inBundle = "precision was set",
       .isPerEntry = true},

      {.field = &Options::device,
       .group = OptionRow::Code,
       .takenBy = with(compilersAndSessions, {"jit"}),
       .keyword = "device",
       .flag = "--device",
       .form = "DEVICE",
       .help = "What runs the model: cpu, or cuda for an NVIDIA GPU, if need be with its number "
               "or its architecture (default: cpu)",
       .example = "cuda:1 or cuda:sm_90",
       .inBundle = "device was set"},
      {.field = &Options::cpu,
       .group = OptionRow::Code,
       .takenBy = compilers,
       .keyword = "cpu",
       .flag = "--cpu",
       .form = "CPU",
       .help = "A CPU or an architecture, with any +features (default: native, or the baseline of "
               "a target that is given); only `compile` and `inspect` take several",
       .example = "x86-64-v3,x86-64-v4",
       .inBundle = "shapes and CPU were set"},
      {.field = &Options::triple,
       .group = OptionRow::Code,
       .takenBy = with(compilers, {corpus}),
       .keyword = "target",
       .flag = "--target",
       .form = "TRIPLE",
       .help = "The architecture and system to compile for (default: this machine's)",
       .example = "aarch64-linux-gnu",
       .inBundle = "shapes and CPU were set"},
      {.field = &Options::aliases,
       .group = OptionRow::Code,
       .takenBy = compilers,
       .keyword = "alias",
       .flag = "--alias",
       .form = "OUTPUT=INPUT",
       .help = "Write an output over an input, which makes them state; * matches any text",
       .example = "'present.*=past.*'",
       .inBundle = "memory was laid out"},
      {.field = &Options::reusesMemory,
       .group = OptionRow::Code,
       .takenBy = compilers,
       .keyword = "memory_reuse",
       .flag = "--no-memory-reuse",
       .help = "Give every activation memory of its own, for debugging",
       .inBundle = "memory was laid out"},
      {.field = &Options::usesWinograd,
       .group = OptionRow::Code,
       .takenBy = with(compilersAndSessions, {corpus}),
       .keyword = "winograd",
       .flag = "--no-winograd",
       .help = "Convolve directly, which is slower, but has smaller weights and errors",
       .inBundle = "algorithms were chosen"},
      {.field = &Options::regalloc,
       .group = OptionRow::Code,
       .takenBy = compilersAndSessions,
       .keyword = "regalloc",
       .flag = "--regalloc",
       .form = "KIND",
       .help = "Who chooses what to evict from registers: LLVM, a learned policy, or the better "
               "of the two for each kernel (default: LLVM, unless a policy is given)",
       .choices = {"default", "learned", "best"},
       .inBundle = "registers were allocated"},
      {.field = &Options::policy,
       .group = OptionRow::Code,
       .takenBy = compilersAndSessions,
       .keyword = "policy",
       .flag = "--policy",
       .form = "FILE",
       .help =
           "Allocate registers by this policy from `tencast mlgo train`, and not the shipped one",
       .noun = "a register allocation policy",
       .inBundle = "registers were allocated"},

      {.field = &Options::entry,
       .group = OptionRow::Running,
       .takenBy = with(sessions,
                       {"inspect", "profile", "explain", "check", "bisect", "reduce", "calibrate"}),
       .keyword = "entry",
       .flag = "--entry",
       .form = "NAME",
       .help =
           "The entry point of a bundle, or the signature of a TFLite model, if it has several"},
      {.field = &Options::threads,
       .group = OptionRow::Running,
       .takenBy = with(sessions, {"calibrate", "profile", "jit"}),
       .keyword = "threads",
       .flag = "--threads",
       .form = "N",
       .help = "How many threads a call uses (default: 0, for every CPU that the process may use)",
       .noun = "the number of threads"},
      {.field = &Options::usesCache,
       .group = OptionRow::Running,
       .takenBy = {"InferenceSession", "jit"},
       .keyword = "cache",
       .help = "Write neither the code nor the weights to disk, and load neither from there"},
      {.field = &Options::flushesDenormals,
       .group = OptionRow::Running,
       .takenBy = {"jit"},
       .keyword = "flush_denormals",
       .help = "Treat denormals as zero during a call on the CPU"},
  };
}

} // namespace

std::span<const OptionRow> getOptionTable() {
  // It is never destroyed, since a compilation may still be running as the process exits.
  static const auto &table = *new std::vector<OptionRow>(makeTable());
  return table;
}

} // namespace tencast
