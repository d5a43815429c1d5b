// All that libtencast.so exports: what the tools and the Python module call. It needs no LLVM, and
// it is internal: it may change in any release. Failures are thrown as api::Error.
#pragma once

#include "options/Table.h"
#include "session/Feed.h"
#include "support/Callbacks.h"
#include "support/ErrorKind.h"
#include "support/OpenMpTeam.h"
#include "support/PortForms.h"
#include "support/Quantization.h"

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

namespace tencast {
class Device;
class DeviceQueue;
} // namespace tencast

namespace tencast::session {
class Session;
} // namespace tencast::session

namespace tencast::debug {
class ObserverSet;
class Recorder;
} // namespace tencast::debug

#pragma GCC visibility push(default)

namespace tencast::api {

class Error : public std::runtime_error {
public:
  explicit Error(const std::string &message, ErrorKind kind = ErrorKind::Other)
      : std::runtime_error(message), kind(kind) {}
  ~Error() override;

  ErrorKind kind;
};

using session::Addresses;
using session::Feed;
using session::OutputStrides;

/// A dense row-major array.
struct Tensor {
  std::string name;
  std::string_view type; ///< NumPy's name.
  std::vector<int64_t> shape;
  std::shared_ptr<char> data;

  Feed asFeed() const { return {name, type, shape, data.get()}; }
};

/// A tensor that does not own its data, which may be on any device. Throws if the type or the shape
/// cannot be a tensor's.
Tensor viewMemory(std::string_view type, std::span<const int64_t> shape, void *data);

/// An input or an output.
struct Port {
  std::string name;
  std::string_view type;
  /// A number, or else a dimension's name or an expression.
  std::vector<std::variant<int64_t, std::string>> shape;
  Quantization quantization;
};

/// What a model says about itself.
struct Metadata {
  /// Its producer's name, its graph's name, its domain, its description and its graph's.
  std::vector<std::string> texts;
  int64_t version = 0;
  std::map<std::string, std::string> properties;
};

/// A path, or else a model's bytes.
struct Location {
  std::string_view text;
  bool isPath = true;
};

struct DebugFlag {
  const char *name; ///< Without dashes.
  const char *form; ///< Of its value; empty if it has none.
  const char *help;
};
std::vector<DebugFlag> listDebugFlags();

/// What the debugging flags ask for, and the handling of crashes. For the commands alone: it
/// prints, and installs signal handlers.
class Debugger {
public:
  /// `flags` are names and values. A reproducer records the command's `options`, and the text and
  /// the options of each `--entry`.
  Debugger(const std::vector<std::pair<std::string, std::string>> &flags, char **argv,
           const tencast::Options &options,
           const std::vector<std::pair<std::string, tencast::Options>> &entries);
  ~Debugger();

  bool runsReproducer() const;
  /// After a command that worked. Throws if a dump or a reproducer could not be written.
  void finish();
  /// After a failure has been printed: leaves a reproducer, if it was an internal error.
  void explainFailure();

  const std::unique_ptr<debug::ObserverSet> tools;
};

/// The files that a command was given.
struct Paths {
  std::vector<std::string> models; ///< Or bundles.
  std::vector<std::string> otherInputs;
  std::vector<std::string> outputs;
};

/// The table of options, from which the flags and the keywords are made.
std::span<const OptionRow> listOptions();
/// Checks each choice, and reads each file. Do this once, before the options go to a function
/// below.
void loadOptions(tencast::Options &options);

/// The user's options, and what the caller adds. Each function reads those that apply to it.
struct CommandOptions : tencast::Options {
  /// Like `dims`, which wins, but a name that the model lacks is ignored.
  std::map<std::string, int64_t> dimsIfPresent;
  /// Told each stage as it starts. It must not throw.
  std::function<void(std::string_view stage)> progress;
  /// Told of each option that cannot be heeded, on the caller's thread.
  std::function<void(const std::string &message)> warn = [](const std::string &) {};
  /// With one, a dump of the compiler's IR is taken as a model too.
  const Debugger *debugger = nullptr;
  Paths paths;
  /// Whether a session times its kernels, until `finishTrace`.
  bool recordsTrace = false;
};

/// Throws if an output of the command or of its debugger would replace an input, a file that an
/// input names, or another output.
void checkPaths(const CommandOptions &options);

/// What may end a call early, with an Error. Either member may be null.
struct Interrupter {
  const std::atomic<bool> *flag = nullptr; ///< Any thread may set it.
  /// Called a few times a second on the caller's thread. It must not throw.
  bool (*ask)() = nullptr;
};

/// What keeps code for this value of `--device` from running here. Empty if nothing does.
std::string findDeviceFault(const std::string &device);
/// What a bundle was compiled for. Empty if `path` is a model's.
std::string readBundleDevice(const std::string &path);

/// A stream that one call has to itself.
struct Stream {
  uintptr_t handle = 0; ///< The driver's.
  std::shared_ptr<DeviceQueue> queue;
};

/// A handle, which stays valid when its sessions end.
class Gpu {
public:
  explicit Gpu(Device &device);
  static Gpu open(int index);

  int getIndex() const;
  std::string getName() const;
  Stream takeStream() const;
  /// Uninitialised.
  Tensor allocate(std::string_view type, std::span<const int64_t> shape) const;
  /// Between two lists of bytes of one length, of which one or both are on this GPU.
  void copyBytes(const Feed &source, const Feed &target) const;
  /// A dense copy of an array that is on this GPU.
  Tensor copy(const Feed &array, bool toHost) const;
  /// An output's pointer for another library, whose kernels may still run when it drops that.
  std::shared_ptr<char> lend(std::shared_ptr<char> data) const;
  /// Waits for the kernels of every library.
  void waitForAll() const;

private:
  Device *device;
};

/// Uninitialised, and aligned to 64 bytes. Large blocks are reused, as those of outputs are.
std::shared_ptr<char> allocateOutput(int64_t bytes);

struct CodeReport {
  std::string text; ///< As `tencast inspect` describes a bundle.
  int64_t constantBytes = 0;
  int64_t activationBytes = 0;
};

class Session {
public:
  /// With an interrupter, `options` must hold no `progress` and no `debugger`: a compilation may
  /// outlive the call.
  Session(Location model, const CommandOptions &options, Interrupter interrupter = {});
  ~Session();

  std::vector<Port> getInputs() const;
  std::vector<Port> getOutputs() const;
  /// The inputs that have an initializer, and need no feed.
  std::vector<Port> getOverridable() const;
  /// What the tensors above stand for. Null if all are plain.
  const PortForms *getForms() const;
  Metadata getMetadata() const;
  /// Absent for the CPU.
  std::optional<Gpu> getGpu() const;
  int getThreadCount() const;
  int64_t getCompilationCount() const;
  int64_t getCacheHitCount() const;

  /// Thread-safe. With `strides`, outputs need not be dense, and state can be kept in place. With
  /// a `stream` of its GPU, feeds may be there, ready on that stream, and all outputs stay there.
  ///
  /// Without `strides`, the caller may offer dense `destinations`, in the order of the outputs. An
  /// output is written to its own if that is safe and fits, and then does not own its data.
  std::vector<Tensor> run(std::span<const Feed> feeds, Interrupter interrupter = {},
                          OutputStrides *strides = nullptr, const Stream *stream = nullptr,
                          std::span<const Feed> destinations = {});
  /// The quickest way to run a model whose shapes are all fixed, since it checks nothing.
  /// Thread-safe.
  void runAt(const Addresses &addresses, Interrupter interrupter = {});
  /// Of such a model.
  CodeReport reportCode() const;
  /// Ends the recording, and gives Chrome's trace events as ONNX Runtime lays them out.
  std::string finishTrace();
  /// Before any call: has calls use these threads, and not the session's own.
  void runOn(const OpenMpTeam &team);
  /// Before any call: says what the model's callbacks do. The last owner of `callbacks` may be on
  /// any thread.
  void setCallbacks(Callbacks callbacks);
  /// Gives a TFLite model's variables their initial values.
  void resetVariables();
  /// From now on, this session's variables are those of the same names in `other`.
  void shareVariables(const Session &other);
  /// Fills in what files leave out: the name of a model's only input, and the type of raw bytes.
  /// Text becomes indices into the table of strings that this returns.
  std::vector<std::string> completeInputs(std::vector<Tensor> &tensors) const;
  /// The outputs as files hold them: strings as text, each tensor of a sequence by itself, the keys
  /// of dictionaries beside their values, and nothing for an optional with no element.
  std::vector<Tensor> presentOutputs(const std::vector<Tensor> &outputs,
                                     const std::vector<std::string> &strings) const;
  /// Adds made-up values for the inputs that `tensors` lacks.
  void addSampleInputs(std::vector<Tensor> &tensors) const;

private:
  std::shared_ptr<session::Session> session;
  std::shared_ptr<debug::Recorder> recorder;
};

/// The outputs have the names that `listPorts` gives.
std::vector<Tensor> interpret(Location model, std::span<const Feed> feeds);
/// What the tensors of `listPorts` stand for. Null if all are plain.
std::shared_ptr<const PortForms> readForms(Location model);

/// A digest of each range's bytes as they are now. It skips those that provably have not been
/// written since it last read them, unless a GPU's driver may have pinned them.
std::vector<std::string> digestMemory(std::span<const std::string_view> ranges, bool mayBePinned,
                                      const OpenMpTeam &team);

struct EntryPoint {
  /// If it is empty and there are several, it is the file's stem. In a file with several signatures
  /// it chooses one, and with no name each of them becomes an entry point.
  std::string name;
  std::string path;
  tencast::Options options; ///< Only those count whose rows are `isPerEntry`.
};

/// What `tencast compile` writes.
struct Files {
  std::string folder;
  std::string name; ///< If it is empty, the first file's stem.
  std::string api = "tencast";
  std::vector<std::string> listings; ///< `llvm` and `asm`.
  std::string depfile;               ///< Its path, or empty.
  bool isContiguous = false;
  bool flushesDenormals = false;
  bool embedsWeights = false;
  bool withPool = false;
  bool withShared = false;
  bool withStatic = false;
};

/// Writes a bundle, and returns the paths of its files. A name in `options` applies to each entry
/// point that has it, and does not set it itself.
std::vector<std::string> compile(std::vector<EntryPoint> points, const CommandOptions &options,
                                 const Files &files);

/// A description of a model or a bundle.
std::string inspect(const std::string &path, const CommandOptions &options, bool asJson);

/// What each pass does to a node.
std::string explain(const std::string &path, const std::string &node,
                    const CommandOptions &options);
/// The IR that a reproducer's pipeline leaves.
std::string runReproducer(const std::string &path, const CommandOptions &options);

/// A model and how to test it, for the functions below.
struct Experiment {
  std::string path;
  std::vector<Tensor> inputs;   ///< Those that are missing are made up.
  std::vector<Tensor> expected; ///< Outputs.
  double tolerance = 0;         ///< 0 is the default, as for the next.
  double seconds = 0;           ///< For each compilation and run.
};

struct Verdict {
  std::string text;
  bool hasFault = false;
};

Verdict checkModel(const Experiment &experiment, const CommandOptions &options);
Verdict bisect(const Experiment &experiment, const CommandOptions &options);

/// Unless `script` is given, the test is for a crash or else for a mismatch.
struct Reduction {
  std::string output;
  std::string script;
  bool isCrash = false;
};
std::string reduce(const Experiment &experiment, const Reduction &reduction,
                   const CommandOptions &options);

struct Profiling {
  std::string tracePath; ///< Nothing is written where a path is empty.
  std::string pagePath;
  int64_t runs = 0; ///< 0 is a second's worth.
  bool asJson = false;
  bool listsCalls = false; ///< In the table: every call in order, and not the heaviest kernels.
};
/// The time of each kernel.
std::string profile(const Experiment &experiment, const Profiling &profiling,
                    const CommandOptions &options);

/// Runs the model on each sample in `experiment.inputs`, and writes the ranges of its layers'
/// inputs.
std::string calibrate(const Experiment &experiment, const std::string &output,
                      const CommandOptions &options);

struct PolicyExport {
  std::string policy;       ///< Its path; empty is the shipped one.
  std::string architecture; ///< Empty takes any.
  std::string cpu;          ///< That the compiler will run on.
  std::string folder;       ///< Empty is the cache.
};
/// Writes a folder that is named by its content, and returns the path of the plugin in it.
std::string exportPolicy(const PolicyExport &request);

/// The path of LLDB's commands and formatters.
std::string getLldbScript();

/// A CSV table of buffers, with their offsets added.
std::string plan(const std::string &path);

/// The arrays of a .npz file, the unnamed one of a .npy file, or the tensor of ONNX's .pb file.
std::vector<Tensor> readTensors(const std::string &path);
void writeTensors(const std::string &path, const std::vector<Tensor> &tensors);
/// One line, with the first few values.
std::string formatTensor(const Tensor &tensor);

const char *getVersion();
/// Each family of operators that can be compiled: its title, and their names. `format` is as in
/// "ONNX".
std::vector<std::pair<std::string, std::vector<std::string>>>
listOperators(const std::string &format);
/// A model's inputs and outputs, without compiling it.
std::pair<std::vector<Port>, std::vector<Port>> listPorts(Location model,
                                                          Interrupter interrupter = {});
/// The interpreter that converts StableHLO's other forms and .pt2, unless TENCAST_PYTHON names one.
void setPython(std::string path);

/// The whole of `tencast-opt`. Unlike the rest, it prints, and may exit.
int runOpt(int argc, char **argv);

} // namespace tencast::api

#pragma GCC visibility pop
