// A model or a bundle, ready to run on any inputs that it takes.
#pragma once

#include "bundle/Slots.h"
#include "driver/Cache.h"
#include "driver/Executable.h"
#include "driver/Model.h"
#include "driver/Narrowing.h"
#include "driver/Observer.h"
#include "driver/SharedThreads.h"
#include "import/onnx/Metadata.h"
#include "support/RegisterAllocation.h"

#include <atomic>

namespace tencast::driver {

struct SessionOptions {
  int32_t threads = 0; ///< 0 is every CPU that this process may use.
  /// For a bundle, `dims` may only narrow its ranges.
  ShapeOptions shapes;
  /// Like `shapes.dims`, which wins, but a name that the model lacks is ignored.
  std::map<std::string, int64_t> dimsIfPresent;
  std::function<void(llvm::StringRef stage)> progress;
  std::string entry; ///< Of a bundle that has several.
  Observers observers;
  bool acceptsDump = false;
  bool usesWinograd = true;
  /// For a model: the outputs that may take the memory of a donated input.
  std::vector<bundle::Alias> aliases;
  RegisterAllocation allocation;
  bool usesCache = true; ///< Without it, nothing of the model is written to disk.
};

/// A model is compiled once for all sizes. Only what this code cannot take gets a variant of its
/// own: a size that breaks an assumption, every size of a model that imports only with fixed
/// dimensions, and each value of an input that decides a rank or an axis. Exporters give one name
/// to axes that may differ: when they do, the model is compiled again with them apart.
///
/// Opening and compiling are jobs: they can be interrupted, and calls that overlap share them.
class Session : public std::enable_shared_from_this<Session> {
public:
  /// `path` is a model or a bundle.
  static Expected<std::shared_ptr<Session>> open(llvm::StringRef path, SessionOptions options);
  static Expected<std::shared_ptr<Session>> open(Model model, SessionOptions options);

  /// Gives every output, newly allocated unless it is in a donated feed. Thread-safe.
  Expected<std::vector<HostTensor>> run(llvm::ArrayRef<Feed> feeds);

  const Signature &getSignature() const { return declared.signature; }
  /// Empty for a bundle.
  const onnx::Metadata &getMetadata() const { return metadata; }
  /// Empty for a bundle.
  const importer::Summary &getSummary() const { return summary; }
  /// One for each option that cannot be heeded.
  const std::vector<std::string> &getWarnings() const { return warnings; }
  int32_t getThreadCount() const { return threads->getSize(); }
  int64_t getCompilationCount() const { return compilations; }
  int64_t getCacheHitCount() const { return cacheHits; }

private:
  using Outputs = Expected<std::vector<HostTensor>>;

  /// The code for one set of options.
  struct Variant {
    ShapeOptions shapes;
    Signature signature;
    std::shared_ptr<Executable> code; ///< Null if more must be fixed first: the two below.
    std::vector<std::string> neededInputs;
    std::set<std::string> neededDims;
    using Variants = Recent<Variant, 8>; ///< Few, since each has its own copy of the weights.
    std::shared_ptr<Variants> narrower = std::make_shared<Variants>();
  };

  /// How to make a narrower variant.
  struct Recipe {
    ShapeOptions shapes;
    /// If the model cannot be imported with these, it is not worth a compilation.
    std::optional<ShapeOptions> trial = std::nullopt;
    std::string trialName; ///< For the message.
  };
  using Narrow = llvm::function_ref<Expected<Recipe>()>;

  explicit Session(SessionOptions options);

  Error openBundle(llvm::StringRef path);
  Error openModel();
  void adoptDimsIfPresent(const Signature &available);
  Expected<std::shared_ptr<Executable>> loadOrCompile(const Model &current,
                                                      const ShapeOptions &shapes);
  /// Computes the weights and starts their cache entry, while LLVM generates the code.
  Expected<backend::Object> finish(bundle::Parts &parts, const Pages &constants,
                                   llvm::StringRef key, Cache::Draft &draft);
  Error checkDigest(const Model &current) const;
  /// `variant` has its shapes, and the signature that the model declares with them.
  Error prepare(const Model &current, Variant &variant);
  Expected<std::shared_ptr<Variant>> makeVariant(Recipe recipe);
  Outputs run(Variant &variant, llvm::ArrayRef<Feed> feeds, uint64_t seed);
  /// For feeds that show the rank of an input, or override an initializer.
  Outputs runWithRanks(llvm::ArrayRef<Feed> feeds, uint64_t seed);
  /// Runs the variant that `narrow` describes. `key` tells it from its siblings.
  Outputs runNarrower(Variant &variant, const Dims &key, Narrow narrow, llvm::ArrayRef<Feed> feeds,
                      uint64_t seed);
  Outputs runWithValues(Variant &variant, llvm::ArrayRef<std::string> names,
                        llvm::ArrayRef<Feed> feeds, uint64_t seed);
  Outputs runWithRanges(Variant &variant, const Ranges &ranges, llvm::ArrayRef<Feed> feeds,
                        uint64_t seed);

  SessionOptions options;
  std::shared_ptr<SharedThreads> threads;
  Variant declared;

  onnx::Metadata metadata;
  std::vector<std::string> warnings;

  std::optional<Model> model; ///< Absent if there will be nothing more to compile.
  importer::Summary summary;
  std::string modelDigest;
  Cache cache;

  /// The upper half is random, and the lower counts the calls.
  std::atomic<uint64_t> nextSeed;
  std::atomic<int64_t> compilations = 0;
  std::atomic<int64_t> cacheHits = 0;
};

/// Runs a model on the reference interpreter, and fixes as little of it as that takes.
Expected<std::vector<HostTensor>> interpret(const Model &model, llvm::ArrayRef<Feed> feeds);

} // namespace tencast::driver
