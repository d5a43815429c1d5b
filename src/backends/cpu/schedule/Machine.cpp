// The tables of what CPUs have.
#include "backends/cpu/schedule/Machine.h"

#include "llvm/Triples.h"

#include "llvm/CpuNames.h"

#include <array>

namespace tencast::cpu {
namespace {

using llvm::StringRef;
using llvm::Triple;
using enum ElementType;
using enum MatrixInstruction::Form;

constexpr Triple::ArchType anyArchitecture = Triple::UnknownArch;

// Of two rows for one type, the later is the faster.
// clang-format off: a table.
constexpr auto matrixInstructions = std::to_array<MatrixInstruction>({
  // name           architecture     feature        columns, depth, lhs, rhs, accumulates, intrinsic, widening, form
  {"mla",           anyArchitecture, "",            1,  1, Int8,     Int8,     true,  ""},
  {"smlad",         Triple::thumb,   "+dsp",        1,  2, Int16,    Int16,    true,  "llvm.arm.smlad"},
  {"vmladava.s16",  Triple::thumb,   "+mve",        1,  8, Int16,    Int16,    true,  "llvm.arm.mve.vmldava"},
  {"vmladava.s8",   Triple::thumb,   "+mve",        1, 16, Int8,     Int8,     true,  "llvm.arm.mve.vmldava"},
  {"pmaddwd.128",   Triple::x86_64,  "+sse2",       4,  2, Int16,    Int16,    false, "llvm.x86.sse2.pmadd.wd"},
  {"pmaddwd.256",   Triple::x86_64,  "+avx2",       8,  2, Int16,    Int16,    false, "llvm.x86.avx2.pmadd.wd"},
  {"pmaddwd.512",   Triple::x86_64,  "+avx512bw",   16, 2, Int16,    Int16,    false, "llvm.x86.avx512.pmaddw.d.512"},
  {"pmaddubsw.256", Triple::x86_64,  "+avx2",       8,  4, UInt8,    Int8,     false, "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"},
  {"pmaddubsw.512", Triple::x86_64,  "+avx512bw",   16, 4, UInt8,    Int8,     false, "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"},
  {"vpdpbusd.256",  Triple::x86_64,  "+avxvnni",    8,  4, UInt8,    Int8,     true,  "llvm.x86.avx512.vpdpbusd.256"},
  {"vpdpbusd.512",  Triple::x86_64,  "+avx512vnni", 16, 4, UInt8,    Int8,     true,  "llvm.x86.avx512.vpdpbusd.512"},
  {"vdpbf16ps.512", Triple::x86_64,  "+avx512bf16", 16, 2, BFloat16, BFloat16, true,  "llvm.x86.avx512bf16.dpbf16ps.512"},
  {"smlal.4h",      Triple::aarch64, "+neon",       4,  1, Int16,    Int16,    false, "llvm.aarch64.neon.smull", "", ByElement},
  {"smull.8b",      Triple::aarch64, "+neon",       4,  2, Int8,     Int8,     false, "llvm.aarch64.neon.saddlp", "", LongProducts},
  {"smlal.8b",      Triple::aarch64, "+neon",       4,  2, Int8,     Int8,     false, "llvm.aarch64.neon.saddlp", "", LongProductPairs},
  {"sdot",          Triple::aarch64, "+dotprod",    4,  4, Int8,     Int8,     true,  "llvm.aarch64.neon.sdot", "", ByElement},
  {"smmla",         Triple::aarch64, "+i8mm",       4,  8, Int8,     Int8,     true,  "llvm.aarch64.neon.smmla", "", RowPairs},
  {"bfdot",         Triple::aarch64, "+bf16",       4,  2, BFloat16, BFloat16, true,  "llvm.aarch64.neon.bfdot", "", ByElement},
  {"fmla.8h",       Triple::aarch64, "+fullfp16",   8,  1, Float16,  Float16,  true,  "llvm.fma", "", HalfSums},
  {"vmlal.s16",     Triple::arm,     "+neon",       4,  1, Int16,    Int16,    false, "llvm.arm.neon.vmulls"},
  {"vmull.s8",      Triple::arm,     "+neon",       4,  2, Int8,     Int8,     true,  "llvm.arm.neon.vpadals", "", LongProducts},
  {"vmlal.s8",      Triple::arm,     "+neon",       4,  2, Int8,     Int8,     true,  "llvm.arm.neon.vpadals", "", LongProductPairs},
  {"dot_i16x8_s",   Triple::wasm32,  "+simd128",    4,  2, Int16,    Int16,    false, "llvm.wasm.dot"},
});
// clang-format on

/// 9 was measured on Zen 4, and cores with two full-width units do twice that.
constexpr int64_t usualMemoryCost = 14;
/// A core on a Xeon's mesh reads a third as fast: measured on Ice Lake.
constexpr int64_t meshMemoryCost = 32;
/// Such a core reads a quarter faster in this many streams than in one. Zen 5 loses a third by it.
constexpr int64_t meshStreams = 8;
/// Zen 5 gains nothing from bands that cost more than this. Ice Lake's last cache gives a core 30
/// GB/s.
constexpr int64_t usualLastCacheCost = 8;
constexpr int64_t meshLastCacheCost = 24;
constexpr std::array<llvm::StringLiteral, 10> meshCpus = {
    "skx",           "skylake-avx512", "cascadelake",
    "cooperlake",    "icelake-server", "sapphirerapids",
    "emeraldrapids", "graniterapids",  "graniterapids-d",
    "diamondrapids"};

bool isOnMesh(const Target &target) { return llvm::is_contained(meshCpus, getProcessor(target)); }

bool isOfArchitecture(const MatrixInstruction &instruction, const Triple &triple) {
  return llvm::is_contained({triple.getArch(), anyArchitecture}, instruction.architecture) ||
         (instruction.architecture == Triple::arm && triple.isThumb());
}

/// Wider vectors come with larger caches.
int64_t getL2KiB(int64_t vectorBytes) {
  return vectorBytes >= 64 ? 1024 : vectorBytes >= 16 ? 256 : 128;
}

/// Every AArch64 CPU has both kinds of instruction. Elsewhere than on x86, the formulas serve.
bool hasInstructions(const Target &target, StringRef x86Feature) {
  Triple triple(target.triple);
  return triple.isX86() ? target.has(x86Feature) : triple.isAArch64();
}

unsigned getFloatBits(const Target &target) {
  Triple triple(target.triple);
  if (triple.isX86() || triple.isAArch64() || triple.isWasm())
    return 64;
  if (triple.isRISCV())
    return target.has("+d") ? 64 : target.has("+f") ? 32 : 0;
  if (isArm32(triple) && target.has("+vfp2sp"))
    return target.has("+fp64") ? 64 : 32;
  return 0;
}

codegen::Rescaling getRescaling(const Target &target) {
  using enum codegen::Rescaling;
  Triple triple(target.triple);
  if (isArm32(triple))
    return target.has("+mve") ? Helium : target.has("+neon") ? Neon : Plain;
  if (triple.isX86())
    return target.has("+avx2") ? Avx2 : Plain;
  return triple.isAArch64() && target.has("+neon") ? AArch64 : Plain;
}

} // namespace

Machine::Machine(const Target &target)
    : Target(target),
      integerVectorBytes(llvm::Triple(triple).isArmMClass() && has("+mve") ? 16 : vectorBytes),
      l1Bytes(32 << 10), l2Bytes(getL2KiB(vectorBytes) << 10),
      memoryCost(isOnMesh(target) ? meshMemoryCost : usualMemoryCost),
      lastCacheCost(isOnMesh(target) ? meshLastCacheCost : usualLastCacheCost),
      memoryStreams(isOnMesh(target) ? meshStreams : 1),
      hasSpareVectorUnits(StringRef(cpu).starts_with("znver")),
      multipliesByElement(Triple(triple).isAArch64() && !isSmall()),
      loadsFirst(Triple(triple).isWasm()) {
  for (const MatrixInstruction &instruction : matrixInstructions)
    if (isOfArchitecture(instruction, Triple(triple)) &&
        instruction.columns * instruction.getSumBytes() == vectorBytes && has(instruction.feature))
      instructions.push_back(&instruction);
}

const MatrixInstruction *Machine::findInstruction(ElementType rhs, bool maySaturate) const {
  for (const MatrixInstruction *instruction : llvm::reverse(instructions))
    if (instruction->rhs == rhs && (maySaturate || !instruction->maySaturate()))
      return instruction;
  return nullptr;
}

const MatrixInstruction *getInstruction(StringRef name) {
  const auto *found = std::ranges::find(matrixInstructions, name, &MatrixInstruction::name);
  return found == matrixInstructions.end() ? nullptr : found;
}

codegen::MathInstructions getMathInstructions(const Target &target) {
  return {hasInstructions(target, "+sse4.1") || Triple(target.triple).isWasm(),
          getFloatBits(target), hasInstructions(target, "+f16c"), getRescaling(target)};
}

} // namespace tencast::cpu
