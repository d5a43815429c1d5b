// Reads a target's numbers from LLVM's description of its CPU.
#include "llvm/Target.h"

#include "support/StateMutex.h"
#include "llvm/Probes.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/ARMTargetParser.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/SubtargetFeature.h"

#include <array>
#include <mutex>

namespace tencast {
namespace {

using llvm::StringRef;
using llvm::Triple;

/// The first row whose architecture and feature a CPU has describes it.
struct VectorUnit {
  Triple::ArchType architecture;
  llvm::StringLiteral feature;
  int64_t bytes;
  int64_t registers;
  bool hasMaskedMemory;
};

constexpr std::array<VectorUnit, 4> vectorUnits = {{
    {Triple::x86_64, "+avx512vl", 64, 32, true},
    {Triple::x86_64, "+avx2", 32, 16, true},
    {Triple::x86_64, "+sse2", 16, 16, false},
    {Triple::aarch64, "+neon", 16, 32, false},
}};
constexpr VectorUnit scalarUnit = {Triple::UnknownArch, "", 4, 16, false};

constexpr std::array<llvm::StringLiteral, 2> linuxTriples = {"x86_64-unknown-linux-gnu",
                                                             "aarch64-unknown-linux-gnu"};

Expected<std::unique_ptr<llvm::MCSubtargetInfo>> createInfo(const Triple &triple, StringRef cpu,
                                                            StringRef features) {
  initializeLLVMTargets();
  std::string reason;
  const llvm::Target *backEnd = llvm::TargetRegistry::lookupTarget(triple, reason);
  if (!backEnd || !triple.isLittleEndian())
    return makeError("cannot compile for '{0}': it is not a known little-endian target",
                     triple.str());
  // LLVM prints a warning for an unknown CPU, so ask before naming it.
  std::unique_ptr<llvm::MCSubtargetInfo> baseline(backEnd->createMCSubtargetInfo(triple, "", ""));
  if (!cpu.empty() && !baseline->isCPUStringValid(cpu))
    return makeError("unknown CPU '{0}' for {1}; try native, x86-64-v3, cortex-a76, or cortex-m4 "
                     "with --target thumbv7em-none-eabihf",
                     cpu, triple.str());
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      backEnd->createMCSubtargetInfo(triple, cpu, features));
}

/// LLVM takes about a millisecond to expand a list of features, and every targeted pass asks again.
Expected<const llvm::MCSubtargetInfo *> describe(const Triple &triple, StringRef cpu,
                                                 StringRef features) {
  // A compilation may still be running as the process exits.
  static auto &known = *new llvm::StringMap<std::unique_ptr<llvm::MCSubtargetInfo>>;
  std::string key = llvm::formatv("{0}\n{1}\n{2}", triple.str(), cpu, features);
  {
    std::scoped_lock lock(getStateMutex());
    if (auto found = known.find(key); found != known.end())
      return found->second.get();
  }
  TENCAST_TRY(auto info, createInfo(triple, cpu, features));
  std::scoped_lock lock(getStateMutex());
  return known.try_emplace(key, std::move(info)).first->second.get();
}

std::string readHostFeatures() {
  std::vector<std::string> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    features.push_back((feature.second ? "+" : "-") + feature.first().str());
  llvm::sort(features);
  return llvm::join(features, ",");
}

Triple findTriple(StringRef cpu) {
  Triple host(llvm::sys::getProcessTriple());
  auto knowsCpu = [&](const Triple &triple) {
    return !llvm::errorToBool(describe(triple, cpu, "").takeError());
  };
  if (cpu.empty() || cpu == "native" || knowsCpu(host))
    return host;
  for (StringRef other : linuxTriples)
    if (knowsCpu(Triple(other)))
      return Triple(other);
  return host;
}

StringRef getBaselineCpu(const Triple &triple) {
  if (triple.isRISCV())
    return triple.isArch64Bit() ? "generic-rv64" : "generic-rv32";
  if (triple.isArmMClass() && !llvm::ARM::getARMCPUForArch(triple).empty())
    return llvm::ARM::getARMCPUForArch(triple);
  return triple.getArch() == Triple::x86_64 ? "x86-64" : "generic";
}

/// GCC's users write arm-none-eabi for every Cortex-M. LLVM needs the architecture in the triple.
void nameMicrocontroller(Triple &triple, StringRef cpu) {
  llvm::ARM::ArchKind architecture = llvm::ARM::parseCPUArch(cpu);
  if ((triple.isARM() || triple.isThumb()) && triple.isLittleEndian() &&
      llvm::ARM::parseArchProfile(llvm::ARM::getArchName(architecture)) ==
          llvm::ARM::ProfileKind::M)
    triple.setArchName(("thumb" + llvm::ARM::getSubArch(architecture)).str());
}

/// What the triple's calling convention settles, whatever the CPU.
StringRef getAbiFeatures(const Triple &triple) {
  if (triple.isRISCV64() && triple.isOSLinux())
    return "+m,+a,+f,+d,+c";
  // A program with the soft-float convention may leave the FPU off, if its chip has one at all.
  return triple.isArmMClass() && !triple.isHardFloatABI() ? "+soft-float,-fpregs" : "";
}

} // namespace

void initializeLLVMTargets() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    llvm::InitializeAllAsmParsers();
  });
}

Expected<Target> Target::get(StringRef tripleName, StringRef cpu) {
  Triple triple = tripleName.empty() ? findTriple(cpu) : Triple(Triple::normalize(tripleName));
  Triple host(llvm::sys::getProcessTriple());
  nameMicrocontroller(triple, cpu);
  Target target{.triple = triple.str(), .cpu = cpu.str(), .features = getAbiFeatures(triple).str()};
  if (cpu == "native" || (cpu.empty() && tripleName.empty())) {
    if (triple.getArch() != host.getArch())
      return makeError("the CPU 'native' is this machine's, not one of {0}; name a CPU",
                       triple.str());
    // In a virtual machine, each question to the CPU is a trap.
    static const auto &native = *new std::pair(llvm::sys::getHostCPUName(), readHostFeatures());
    std::tie(target.cpu, target.features) = native;
  } else if (cpu.empty()) {
    target.cpu = getBaselineCpu(triple);
  }

  TENCAST_TRY(const llvm::MCSubtargetInfo *info, describe(triple, target.cpu, target.features));
  if (triple.getArch() == Triple::x86_64 && !info->checkFeatures("+64bit"))
    return makeError("the CPU '{0}' cannot run 64-bit code; try x86-64", target.cpu);
  if (triple.isRISCV() && !cpu.empty() && info->checkFeatures("+64bit") != triple.isArch64Bit())
    return makeError("the CPU '{0}' is not one of {1}", target.cpu, triple.getArchName());
  if ((triple.isARM() || triple.isThumb()) && triple.isHardFloatABI() &&
      !info->checkFeatures("+fpregs"))
    return makeError("{0} passes floats in registers, and the CPU '{1}' has no FPU; name another "
                     "CPU, or end the target in -eabi",
                     triple.str(), target.cpu);
  const auto *found = llvm::find_if(vectorUnits, [&](const VectorUnit &unit) {
    return unit.architecture == triple.getArch() && info->checkFeatures(unit.feature);
  });
  const VectorUnit &unit = found == vectorUnits.end() ? scalarUnit : *found;
  target.vectorBytes = unit.bytes;
  target.vectorRegisters = unit.registers;
  target.hasMaskedMemory = unit.hasMaskedMemory;
  target.hasFma = triple.isX86() ? info->checkFeatures("+fma") : triple.isAArch64();
  return target;
}

Expected<std::vector<Target>> Target::getVariants(StringRef triple, StringRef cpus) {
  std::vector<Target> targets;
  for (StringRef cpu : llvm::split(cpus, ',')) {
    if (cpu.trim().empty() && !cpus.empty())
      return makeError("the list of CPUs '{0}' has an empty name", cpus);
    TENCAST_TRY(Target target, get(triple, cpu.trim()));
    if (llvm::any_of(targets, [&](const Target &other) { return other.cpu == target.cpu; }))
      return makeError("the list of CPUs '{0}' names {1} twice", cpus, target.cpu);
    if (!targets.empty() && target.triple != targets.front().triple)
      return makeError("the CPUs {0} and {1} have different architectures; compile a bundle for "
                       "each",
                       targets.front().cpu, target.cpu);
    if (!targets.empty() && tencast::getProbes(Triple(target.triple)).empty())
      return makeError("a program for {0} cannot find out its CPU; compile a bundle for each",
                       target.triple);
    // Of two that a program cannot tell apart, the one named first stays ahead.
    auto getRank = [](const Target &variant) {
      return std::pair(variant.vectorBytes, variant.getProbes().size());
    };
    targets.insert(std::ranges::upper_bound(targets, getRank(target), std::greater(), getRank),
                   target);
  }
  return targets;
}

bool Target::has(StringRef feature) const {
  return llvm::cantFail(describe(Triple(triple), cpu, features))->checkFeatures(feature);
}

Target Target::getBaseline() const {
  Triple parsed(triple);
  bool isExtensible = parsed.getArch() == Triple::x86_64 || parsed.isAArch64() ||
                      (parsed.isRISCV64() && parsed.isOSLinux());
  return isExtensible ? llvm::cantFail(get(triple, getBaselineCpu(parsed))) : *this;
}

std::vector<const Probe *> Target::getProbes() const {
  const llvm::MCSubtargetInfo *info = llvm::cantFail(describe(Triple(triple), cpu, features));
  std::vector<const Probe *> probes;
  for (const Probe &probe : tencast::getProbes(Triple(triple)))
    if (info->checkFeatures(("+" + probe.feature).str()))
      probes.push_back(&probe);
  return probes;
}

const Target &Target::getHost() {
  static const Target host = llvm::cantFail(get("", "native"));
  return host;
}

Error Target::checkRunsOnHost() const {
  const Target &host = getHost();
  if (triple == host.triple && cpu == host.cpu && features == host.features)
    return Error::success();
  if (Triple(triple).getArch() != Triple(host.triple).getArch() ||
      Triple(triple).getObjectFormat() != Triple(host.triple).getObjectFormat())
    return makeError("it was compiled for {0}, and this machine is {1}", triple, host.triple);

  TENCAST_CHECK(describe(Triple(triple), cpu, features).takeError());
  llvm::StringMap<bool> present = llvm::sys::getHostCPUFeatures();
  llvm::SetVector<StringRef> missing;
  for (const Probe *probe : getProbes())
    if (auto found = present.find(probe->feature); found != present.end() && !found->second)
      missing.insert(probe->feature);
  if (missing.empty())
    return Error::success();
  return makeError("it was compiled for the CPU {0}, and this machine lacks {1}", cpu,
                   llvm::join(missing, ", "));
}

} // namespace tencast
