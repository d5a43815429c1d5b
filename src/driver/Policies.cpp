// A policy is an ONNX model from `features` to `logits`, with one more input, `weights`, whose
// initializer holds all that was learned. docs/mlgo.md has the format.
#include "driver/Policies.h"

#include "driver/Compiler.h"
#include "import/onnx/Metadata.h"
#include "llvm/regalloc/Policy.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Config/llvm-config.h"

namespace tencast::driver {
namespace {

using llvm::StringRef;

constexpr int formatVersion = 1;

/// Returns the architecture.
Expected<std::string> checkProperties(std::map<std::string, std::string> properties,
                                      StringRef architecture) {
  int version = 0;
  if (StringRef(properties["tencast.policy_version"]).getAsInteger(10, version))
    return makeError("this model is not a register allocation policy");
  if (version != formatVersion)
    return makeError("the policy has format version {0}, and this Tencast reads version {1}; "
                     "upgrade Tencast",
                     version, formatVersion);
  if (const std::string &llvm = properties["llvm_version"];
      StringRef(llvm).split('.').first != std::to_string(LLVM_VERSION_MAJOR))
    return makeError("the policy was trained with LLVM {0}, and this Tencast advises LLVM {1}",
                     llvm, LLVM_VERSION_MAJOR);
  if (std::string known = llvm::join(regalloc::featureNames, ","); properties["features"] != known)
    return makeError("the policy takes the features '{0}', and the advisor gives '{1}'",
                     properties["features"], known);
  const std::string &own = properties["architecture"];
  if (getShippedPolicy(own).empty())
    return makeError("the policy is for '{0}', which is neither x86-64 nor aarch64", own);
  if (!architecture.empty() && own != architecture)
    return makeError("the policy is for {0}, not for {1}", own, architecture);
  return own;
}

/// The advisor hands the network bare pointers.
Error checkSignature(const Signature &signature, int64_t weightsSize) {
  auto is = [](const Placeholder &placeholder, StringRef name, int64_t size) {
    Expr bytes = sizeof(float);
    for (const Expr &extent : placeholder.shape)
      bytes = bytes * extent;
    return placeholder.name == name && placeholder.type == ElementType::Float32 && bytes == size;
  };
  if (signature.inputs.size() != 2 || signature.outputs.size() != 1 ||
      !is(signature.inputs[0], "features", sizeof(regalloc::Observation)) ||
      !is(signature.inputs[1], "weights", weightsSize) ||
      !is(signature.outputs[0], "logits", sizeof(regalloc::Network::Logits)))
    return makeError("a policy must take 'features' of [decisions, {0}, {1}] and 'weights', and "
                     "give 'logits' of [decisions, {0}], all in float32",
                     regalloc::choiceCount, regalloc::featureNames.size());
  return Error::success();
}

} // namespace

Expected<CompiledPolicy> compilePolicy(StringRef content, StringRef architecture,
                                       const Target &host) {
  Source source{.buffer = llvm::MemoryBuffer::getMemBufferCopy(content),
                .frontend = &onnx::getFrontend()};
  CompiledPolicy policy;
  TENCAST_TRY(importer::Metadata metadata, onnx::readMetadata(source));
  TENCAST_TRY(policy.architecture, checkProperties(std::move(metadata.properties), architecture));
  TENCAST_TRY(policy.weights, onnx::readInitializer(source, "weights"));

  ImportOptions importOptions{.dims = {{"decisions", {1, 1}}}, .ranks = {{"weights", 1}}};
  TENCAST_TRY(bundle::Parts parts,
              compile(EntryPoint{source, importOptions},
                      {.name = regalloc::networkName.str(), .targets = {host}}));
  TENCAST_CHECK(
      checkSignature(parts.symbols.entries.front().signature, std::ssize(policy.weights)));
  if (!parts.symbols.getActivationsSize())
    return makeError("the policy's memory has no bound");
  regalloc::Region constants(parts.symbols.constantsSize);
  TENCAST_CHECK(parts.writeConstants(constants.get()));
  policy.constants.assign(constants.get(), parts.symbols.constantsSize);
  TENCAST_TRY(native::Object object,
              bundle::emitObject(std::move(parts.code), parts.symbols,
                                 {.weights = StringRef(constants.get(), policy.constants.size()),
                                  .flushesDenormals = true}));
  TENCAST_TRY(policy.library, object::linkSharedLibrary(object.bytes));
  return policy;
}

/// A policy for this process, to compile code for `target`. Empty `content` is the shipped one.
static Expected<std::shared_ptr<const regalloc::Policy>> loadPolicy(StringRef content,
                                                                    const Target &target) {
  StringRef architecture = regalloc::getArchitecture(target.triple);
  if (architecture.empty())
    return makeError("registers are allocated by a policy only for x86-64 and AArch64, not for {0}",
                     target.triple);
  // A bundle's code must not depend on whether the machine that compiles it has FMA.
  TENCAST_TRY(CompiledPolicy compiled,
              compilePolicy(content.empty() ? getShippedPolicy(architecture) : content,
                            architecture, Target::getHost().getBaseline()));
  TENCAST_TRY(auto library, object::SharedLibrary::load(compiled.library));
  TENCAST_TRY(regalloc::Policy policy,
              regalloc::Policy::load([&](StringRef name) { return library->lookup(name); },
                                     compiled.constants, compiled.weights));
  auto both = std::make_shared<std::pair<decltype(library), regalloc::Policy>>(std::move(library),
                                                                               std::move(policy));
  return std::shared_ptr<const regalloc::Policy>(both, &both->second);
}

Error usePolicy(const Options &options, const Target &target, native::Module &code) {
  if (options.regalloc == "default" || (options.regalloc.empty() && options.policy.path.empty()))
    return Error::success();
  auto policy = loadPolicy(options.policy.content, target);
  TENCAST_CHECK(withContext("cannot use the policy", policy.takeError()));
  code.setPolicy(std::move(*policy), /*keepsBest=*/options.regalloc == "best");
  return Error::success();
}

} // namespace tencast::driver
