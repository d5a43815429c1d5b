// Reads each architecture's names with the parser that clang uses for them.
#include "llvm/CpuNames.h"

#include "llvm/Triples.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/TargetParser/AArch64TargetParser.h"
#include "llvm/TargetParser/ARMTargetParser.h"
#include "llvm/TargetParser/RISCVISAInfo.h"

#include <array>

namespace tencast {
namespace {

namespace arm = llvm::ARM;
using llvm::StringRef;
using llvm::Triple;
using FeatureList = std::vector<std::string>;

struct CpuName {
  explicit CpuName(StringRef text) : text(text) {
    text.split(modifiers, '+');
    base = modifiers.front();
    modifiers.erase(modifiers.begin());
  }

  bool isArmArchitecture() const { return base.starts_with("armv"); }
  bool isRiscVArchitecture() const { return base.starts_with("rv"); }

  Error refuseArchitecture(const Triple &triple, StringRef examples) const {
    return makeError("unknown architecture '{0}' for {1}; try {2}", base, triple.str(), examples);
  }
  Error refuseModifier(StringRef modifier, StringRef examples) const {
    return makeError("unknown feature '{0}' in the CPU '{1}'; try {2}", modifier, text, examples);
  }

  StringRef text;
  StringRef base;
  llvm::SmallVector<StringRef> modifiers;
};

/// Appends modifiers that are LLVM's own names, with "no" or "no-" before those to take away.
Error addNamedFeatures(const CpuName &name, llvm::function_ref<bool(StringRef)> isFeature,
                       StringRef examples, FeatureList &features) {
  for (StringRef modifier : name.modifiers) {
    StringRef feature = modifier;
    bool isRemoved =
        !isFeature(feature) && (feature.consume_front("no-") || feature.consume_front("no"));
    if (!isFeature(feature))
      return name.refuseModifier(modifier, examples);
    features.push_back((isRemoved ? "-" : "+") + feature.str());
  }
  return Error::success();
}

/// The back end's other features are modes and tunings, which the CPU check could not confirm.
bool isInCpuid(StringRef feature) {
  static constexpr auto names = std::to_array<llvm::StringLiteral>({
#define X86_FEATURE_COMPAT(ENUM, NAME, ...) NAME,
#include "llvm/TargetParser/X86TargetParser.def"
  });
  return llvm::is_contained(names, feature);
}

Error addAArch64Features(const CpuName &name, const Triple &triple, FeatureList &features) {
  llvm::AArch64::ExtensionSet extensions;
  if (name.isArmArchitecture()) {
    const llvm::AArch64::ArchInfo *architecture = llvm::AArch64::parseArch(name.base);
    if (!architecture)
      return name.refuseArchitecture(triple, "armv8-a, armv8.2-a+dotprod or armv9-a");
    extensions.addArchDefaults(*architecture);
  } else if (auto cpu = llvm::AArch64::parseCpu(name.base); cpu && !name.modifiers.empty()) {
    extensions.addCPUDefaults(*cpu);
  }
  for (StringRef modifier : name.modifiers)
    if (!extensions.parseModifier(modifier))
      return name.refuseModifier(modifier, "+dotprod, +i8mm, +fp16, +bf16 or +nosve");
  extensions.toLLVMFeatureList(features);
  return Error::success();
}

/// The CPU whose FPU `+fp` stands for in an architecture. As in GCC, that has single precision in a
/// microcontroller, where clang would assume double precision of ARMv8-M.
StringRef getFpuModel(arm::ArchKind architecture) {
  if (architecture == arm::ArchKind::ARMV7EM)
    return "cortex-m4";
  return architecture == arm::ArchKind::ARMV8MMainline ? "cortex-m33" : "generic";
}

/// A microcontroller has only Thumb, and an application core's Thumb has no floats before ARMv7.
void setArmArchitecture(Triple &triple, arm::ArchKind architecture) {
  StringRef name = arm::getArchName(architecture);
  if (arm::parseArch(triple.getArchName()) == architecture && !triple.isArmMClass() &&
      !triple.isThumb())
    return;
  bool isThumb = arm::parseArchProfile(name) == arm::ProfileKind::M ||
                 (triple.isThumb() && arm::parseArchVersion(name) >= 7);
  triple.setArchName(((isThumb ? "thumb" : "arm") + arm::getSubArch(architecture)).str());
}

Error addArmFeatures(const CpuName &name, Triple &triple, FeatureList &features) {
  arm::ArchKind architecture = name.isArmArchitecture() ? arm::parseArch(name.base)
                               : name.base == "generic" ? arm::parseArch(triple.getArchName())
                                                        : arm::parseCPUArch(name.base);
  if (architecture != arm::ArchKind::INVALID)
    setArmArchitecture(triple, architecture);
  else if (name.isArmArchitecture())
    return name.refuseArchitecture(triple, "armv7-a+simd, armv7e-m or armv8.1-m.main+mve");

  bool isModel = !name.isArmArchitecture() && name.base != "generic";
  StringRef model = isModel ? name.base : getFpuModel(architecture);
  std::vector<StringRef> list;
  // A program with the soft-float convention may leave the FPU off, if its chip has one at all.
  bool isSoft = triple.isArmMClass() && !triple.isHardFloatABI();
  // The back end leaves out NEON where a few chips with the core do, as of the Cortex-A9.
  if (name.isArmArchitecture() || (isModel && !triple.isArmMClass()))
    arm::getFPUFeatures(isSoft ? arm::FK_NONE : arm::getDefaultFPU(model, architecture), list);
  for (StringRef modifier : name.modifiers) {
    // An FPU's name, as -mfpu takes it, also serves.
    arm::FPUKind fpu = arm::parseFPU(modifier);
    if (modifier == "idiv" || modifier == "noidiv")
      list.insert(list.end(), {modifier == "idiv" ? "+hwdiv" : "-hwdiv",
                               modifier == "idiv" ? "+hwdiv-arm" : "-hwdiv-arm"});
    else if (fpu == arm::FK_INVALID && !llvm::is_contained({"mp", "sec", "virt"}, modifier) &&
             !arm::appendArchExtFeatures(model, architecture, modifier, list, fpu))
      return name.refuseModifier(modifier, "+simd, +neon-vfpv4, +dsp, +fp, +nofp.dp or +mve");
    arm::getFPUFeatures(fpu, list);
    // Helium keeps the registers.
    if (fpu == arm::FK_NONE && architecture != arm::ArchKind::ARMV8_1MMainline)
      list.emplace_back("-fpregs");
    if (modifier.starts_with("mve") ||
        (!modifier.starts_with("no") && arm::getFPUVersion(fpu) != arm::FPUVersion::NONE))
      isSoft = false;
  }
  // By default, LLVM splits vmla in two lest it wait for its sum, though a tile has other sums to
  // do, and orders instructions with a scheduler that makes a tile spill.
  if (!triple.isArmMClass())
    list.insert(list.end(), {"-slowfpvmlx", "-expand-fp-mlx", "+use-misched"});
  if (isSoft)
    list.insert(list.end(), {"+soft-float", "-fpregs"});
  llvm::append_range(features, llvm::map_range(list, std::mem_fn(&StringRef::str)));
  return Error::success();
}

Error addRiscVFeatures(const CpuName &name, const Triple &triple, FeatureList &features) {
  if (name.isRiscVArchitecture()) {
    auto parsed =
        llvm::RISCVISAInfo::parseArchString(name.base, /*EnableExperimentalExtension=*/false);
    if (!parsed)
      return withContext("unknown architecture '" + name.base + "'", parsed.takeError());
    if ((*parsed)->getXLen() != triple.getArchPointerBitWidth())
      return makeError("the CPU '{0}' is not one of {1}", name.base, triple.getArchName());
    features = (*parsed)->toFeatures();
  } else if (triple.isRISCV64() && triple.isOSLinux()) {
    features = {"+m", "+a", "+f", "+d", "+c"};
  }
  auto isStable = [](StringRef feature) {
    return !feature.starts_with("experimental-") &&
           llvm::RISCVISAInfo::isSupportedExtensionFeature(feature);
  };
  return addNamedFeatures(name, isStable, "+m, +c or +zbb", features);
}

} // namespace

StringRef getProcessor(const Triple &triple, StringRef cpu) {
  CpuName name(cpu);
  if (triple.isRISCV() && name.isRiscVArchitecture())
    return getBaselineCpu(triple);
  return (triple.isAArch64() || isArm32(triple)) && name.isArmArchitecture() ? "generic"
                                                                             : name.base;
}

StringRef getProcessor(const Target &target) {
  return getProcessor(Triple(target.triple), target.cpu);
}

Expected<std::string> parseFeatures(Triple &triple, StringRef cpu,
                                    llvm::function_ref<bool(StringRef)> isFeature) {
  CpuName name(cpu);
  FeatureList features;
  if (triple.isX86()) {
    auto isKnown = [&](StringRef feature) { return isInCpuid(feature) && isFeature(feature); };
    TENCAST_CHECK(addNamedFeatures(name, isKnown, "+avxvnni, +fma or +noavx512f", features));
  } else if (triple.isAArch64()) {
    TENCAST_CHECK(addAArch64Features(name, triple, features));
  } else if (isArm32(triple)) {
    TENCAST_CHECK(addArmFeatures(name, triple, features));
  } else if (triple.isRISCV()) {
    TENCAST_CHECK(addRiscVFeatures(name, triple, features));
  } else if (triple.isWasm()) {
    // Every engine has had SIMD since 2023, but LLVM's CPUs still leave it out.
    if (name.base != "mvp")
      features.emplace_back("+simd128");
    TENCAST_CHECK(addNamedFeatures(name, isFeature, "+relaxed-simd or +nosimd128", features));
  } else if (!name.modifiers.empty()) {
    return makeError("a CPU for {0} takes no features; name only the CPU", triple.str());
  }
  return llvm::join(features, ",");
}

} // namespace tencast
