// A model or a bundle, ready to run on any inputs that it takes.
#pragma once

#include "backends/Backends.h"
#include "driver/ModelFile.h"
#include "driver/Observer.h"
#include "options/Options.h"
#include "session/Cache.h"
#include "session/Executable.h"
#include "session/KernelWatcher.h"
#include "session/SharedThreads.h"
#include "session/Specialization.h"
#include "session/Variables.h"
#include "support/OpenMpTeam.h"

#include <atomic>

namespace tencast::session {

/// The user's options, and what the caller adds for one session. `aliases` are the outputs that may
/// take the memory of a donated input.
struct SessionOptions : Options {
  /// For a bundle, `dims` may only narrow its ranges.
  ImportOptions importOptions;
  /// Like `importOptions.dims`, which wins, but a name that the model lacks is ignored.
  std::map<std::string, int64_t> dimsIfPresent;
  std::function<void(llvm::StringRef stage)> progress;
  driver::Observers observers;
  bool acceptsDump = false;
  std::shared_ptr<KernelWatcher> watcher;
};

/// A model is compiled once for all sizes. A specialised variant is compiled only for a call that
/// this code cannot serve:
///  - a size breaks an assumption;
///  - the model imports only with fixed dimensions;
///  - the value of an input decides a rank or an axis;
///  - axes that the exporter gave one name have different sizes;
///  - an optional has no element, or a sequence takes another form: see Sequences.h.
///
/// Variants borrow the weights of the code that was compiled first.
///
/// Opening and compiling are jobs: they can be interrupted, and calls that overlap share them.
class Session : public std::enable_shared_from_this<Session> {
public:
  /// `path` is a model or a bundle.
  static Expected<std::shared_ptr<Session>> open(llvm::StringRef path, SessionOptions options,
                                                 Device &device);
  static Expected<std::shared_ptr<Session>> open(driver::ModelFile model, SessionOptions options,
                                                 Device &device);

  /// Gives every output, newly allocated unless it is in a donated feed. Thread-safe. A caller who
  /// takes `strides`, and says which feeds are earlier outputs, has state kept in place. `queue` is
  /// as in `Request`. A caller who takes no `strides` may offer `destinations`, as for
  /// `chooseDestinations`. An output that was written to one does not own its data.
  Expected<std::vector<HostTensor>> run(llvm::ArrayRef<Feed> feeds,
                                        OutputStrides *strides = nullptr,
                                        DeviceQueue *queue = nullptr,
                                        llvm::ArrayRef<Feed> destinations = {});

  /// The quickest way to run a model whose shapes are all fixed, since it checks nothing.
  Error runAt(const Addresses &addresses);
  /// Null if the model is compiled only when it is called.
  Executable *getCode() const { return declared.code.get(); }

  /// Before any call: has the kernels run on these threads, and not on the session's own.
  void runOn(const OpenMpTeam &host) { team = host; }
  /// Before any call: says what the model's callbacks do.
  void setCallbacks(Callbacks given) { callbacks = std::move(given); }

  Device &getDevice() const { return device; }

  /// Without the model's variables.
  const Signature &getSignature() const { return visibleSignature; }
  /// Thread-safe, as is the next.
  void resetVariables() { getVariables()->reset(); }
  /// From now on, this session's variables are those of the same names in `other`.
  void shareVariables(const Session &other);
  /// Empty for a bundle.
  const importer::Metadata &getMetadata() const { return metadata; }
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
    ImportOptions importOptions;
    Signature signature;
    std::shared_ptr<Executable>
        code; ///< Null if the import needs the inputs or the dimensions below to be fixed.
    std::vector<std::string> neededInputs;
    std::set<std::string> neededDims;
    using Variants = LruCache<Variant, 8>; ///< Few, since each may have weights of its own.
    std::shared_ptr<Variants> specializations = std::make_shared<Variants>();
  };

  /// The first compilation, whose weights the later ones borrow.
  struct Lender {
    std::vector<ImportOptions> entries;
    std::string key; ///< In the cache.
    std::shared_ptr<Executable> code;
  };

  /// How to make a specialized variant.
  struct Recipe {
    ImportOptions importOptions;
    /// Options to try an import with first. If that fails, the variant is not compiled.
    std::optional<ImportOptions> trial = std::nullopt;
    std::string trialName; ///< Describes `trial` in the error.
  };
  using MakeRecipe = llvm::function_ref<Expected<Recipe>()>;

  Session(SessionOptions options, Device &device);

  std::shared_ptr<Variables> getVariables() const;

  Error openBundle(llvm::StringRef path);
  Error openModel();
  void adoptDimsIfPresent(const Signature &available);
  /// Compiles a merged decoder's branches as two entry points, which have no sizes that depend on
  /// the branch, and can keep their caches in place. It leaves any other model alone.
  Error prepareBranches(const driver::ModelFile &current);
  /// The result is the first of the `entries`.
  Expected<std::shared_ptr<Executable>> loadOrCompile(const driver::ModelFile &current,
                                                      llvm::ArrayRef<ImportOptions> entries);
  /// `lent` may be null.
  Expected<bundle::Loaded> compile(const driver::ModelFile &current,
                                   llvm::ArrayRef<ImportOptions> entries, const Lender *lent,
                                   const std::string &key);
  Error checkDigest(const driver::ModelFile &current) const;
  /// `variant` has its options, and the signature that the model declares with them.
  Error prepare(const driver::ModelFile &current, Variant &variant);
  Expected<std::shared_ptr<Variant>> makeVariant(Recipe recipe);
  Request makeRequest();
  Outputs runCode(Executable &code, const Binding &binding, const Request &request);
  /// The feeds and the outputs include the variables.
  Outputs runWithFeeds(llvm::ArrayRef<Feed> feeds, Request request);
  Outputs run(Variant &variant, llvm::ArrayRef<Feed> feeds, Request request);
  /// A dense copy in the host's memory.
  Expected<HostTensor> readFeed(const Feed &feed, const Request &request) const;
  Outputs runBranch(llvm::ArrayRef<Feed> feeds, Request request);
  /// For a model that takes sequences or optionals.
  Outputs runArranged(llvm::ArrayRef<Feed> feeds, Request request);
  /// For feeds that show the rank of an input, or override an initializer. `ranks` are those that
  /// are known already.
  Outputs runWithRanks(llvm::ArrayRef<Feed> feeds, Request request,
                       std::map<std::string, int64_t> ranks = {});
  /// Runs the variant that `makeRecipe` describes. `key` tells it from its siblings.
  Outputs runSpecialized(Variant &variant, const Dims &key, MakeRecipe makeRecipe,
                         llvm::ArrayRef<Feed> feeds, Request request);
  Outputs runWithValues(Variant &variant, llvm::ArrayRef<std::string> names,
                        llvm::ArrayRef<Feed> feeds, Request request);
  Outputs runWithRanges(Variant &variant, const Ranges &ranges, llvm::ArrayRef<Feed> feeds,
                        Request request);

  SessionOptions options;
  Device &device;
  std::shared_ptr<DevicePool> pool; ///< Null if the device shares the host's memory.
  std::shared_ptr<SharedThreads> threads;
  std::optional<OpenMpTeam> team;
  Callbacks callbacks;
  Variant declared;
  Signature visibleSignature;
  std::shared_ptr<Variables> variables = std::make_shared<Variables>(); ///< Under the state mutex.
  /// Of a merged decoder: the input that chooses a branch, and a variant for false and for true.
  /// `declared` then has no code.
  Placeholder cacheSwitch;
  std::vector<Variant> branches;

  importer::Metadata metadata;
  std::vector<std::string> warnings;

  std::optional<driver::ModelFile> model; ///< Absent if there will be nothing more to compile.
  importer::Summary summary;
  std::string modelDigest;
  Cache cache;
  bool isObserved = false;              ///< Whether a tool shows or changes each compilation.
  std::shared_ptr<const Lender> lender; ///< The state mutex guards it.

  /// The upper half is random, and the lower counts the calls.
  std::atomic<uint64_t> nextSeed;
  /// Whether a call has shown that the model needs the tensors of a sequence one by one.
  std::atomic<bool> avoidsStacks = false;
  std::atomic<int64_t> compilations = 0;
  std::atomic<int64_t> cacheHits = 0;
};

} // namespace tencast::session
