// The search: cut the graph by halves, shrink its extents, make its numbers plain, and take out
// what tells of its origin.
#include "debug/reduce/Reduce.h"

#include "debug/Child.h"
#include "debug/reduce/DataFile.h"
#include "support/Clock.h"
#include "support/Files.h"
#include "support/Overwrites.h"
#include "support/Zip.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <set>

namespace tencast::debug {
namespace {

using llvm::StringRef;
namespace fs = llvm::sys::fs;

constexpr double firstTestSeconds = 600;
/// Later models are smaller than the first, so this is for a noisy machine.
constexpr double slownessFactor = 4;
constexpr double minTestSeconds = 10;
/// Axes of one extent shrink apart if there are so few that all their subsets can be tried.
constexpr size_t maxSeparateAxes = 5;

/// From the smallest. A fault at the edge of a tile needs the remainder to stay.
std::set<int64_t> getSmallerExtents(int64_t extent) {
  std::set<int64_t> smaller{3};
  for (int64_t power = 1; power < extent; power *= 2)
    smaller.insert({power, power + extent % power});
  smaller.erase(smaller.lower_bound(extent), smaller.end());
  return smaller;
}

int64_t getFileSize(StringRef path) {
  uint64_t size = 0;
  return fs::file_size(path, size) ? 0 : int64_t(size);
}

class Reducer {
public:
  Reducer(Oracle &oracle, const ReduceOptions &options, StringRef folder)
      : oracle(oracle), options(options), data(joinPath(folder, "weights.data")),
        path(joinPath(folder, options.isDump ? "candidate.mlir" : "candidate.onnx")) {}

  Expected<std::string> run(Case::Ptr start) {
    TENCAST_TRY(std::string failure, begin(std::move(start)));
    std::string before = describe();
    Error error = search();
    std::string summary = llvm::formatv("{0}: {1}, from {2}, in {3} tests", options.output,
                                        describe(), before, testCount);
    if (error)
      return makeError("{0}\nthe best so far is {1}; it may still have the model's weights",
                       llvm::toString(std::move(error)), summary);
    if (!best->getInputs().empty())
      summary += "\n" + getInputsPath(options.output) + ": its inputs";
    if (std::string advice = best->getAdvice(); !advice.empty())
      summary += "\nnote: " + advice;
    return llvm::formatv("the failure: {0}\n{1}\n", StringRef(failure).rtrim(), summary);
  }

private:
  using Counter = size_t (Case::*)() const;

  Expected<std::string> begin(Case::Ptr start) {
    options.progress("testing the model itself");
    TENCAST_TRY(Candidate candidate, write(*start, path, data));
    double began = getSeconds();
    TENCAST_TRY(std::string failure,
                oracle.start(candidate, options.seconds > 0 ? options.seconds : firstTestSeconds));
    double taken = getSeconds() - began;
    seconds =
        options.seconds > 0 ? options.seconds : std::max(minTestSeconds, slownessFactor * taken);
    // Few failures depend on metadata, so as a rule not even the first result has any.
    best = start;
    size_t items = start->getMetadataCount();
    TENCAST_TRY(bool isKept, attempt(items > 0 ? start->withoutMetadata({0, items}) : nullptr));
    if (!isKept)
      TENCAST_CHECK(keep(std::move(start)));
    return failure;
  }

  Error search() {
    TENCAST_CHECK(attempt(best->withFixedDims()).takeError());
    options.progress("recording the values on its edges");
    TENCAST_TRY(best, best->withValues());
    TENCAST_CHECK(cut());
    TENCAST_TRY(Candidate candidate, write(*best, path, data));
    TENCAST_CHECK(oracle.refine(candidate, seconds));
    for (Case::Ptr last; last != best;) {
      last = best;
      TENCAST_CHECK(shrink());
      TENCAST_CHECK(refill(Fill::Ones));
      TENCAST_CHECK(refill(Fill::Pattern));
      TENCAST_CHECK(cut());
    }
    // After the cutting, which would turn the new nodes back into weights.
    TENCAST_CHECK(refill(Fill::Computed));
    return anonymize();
  }

  /// The result is for a public report, so it keeps only what the failure needs of its model.
  Error anonymize() {
    TENCAST_CHECK(sweep(&Case::getMetadataCount,
                        [&](IndexRange range) { return best->withoutMetadata(range); }));
    TENCAST_CHECK(refill(Fill::Remaining));
    TENCAST_CHECK(refill(Fill::Noise));
    return attempt(best->withoutWeightPaths()).takeError();
  }

  Error cut() {
    for (Case::Ptr last; last != best;) {
      last = best;
      TENCAST_CHECK(
          sweep(&Case::getNodeCount, [&](IndexRange range) { return best->withoutNodes(range); }));
      TENCAST_CHECK(sweep(&Case::getOutputCount,
                          [&](IndexRange range) { return best->withoutOutputs(range); }));
    }
    return Error::success();
  }

  Error refill(Fill fill) {
    return sweep(&Case::getTensorCount,
                 [&](IndexRange range) { return best->withPlainTensors(range, fill); });
  }

  /// Tries a change on all items, then on each half, and so on down to single ones. It goes from
  /// the end, where a change leaves the positions of the others as they are.
  Error sweep(Counter count, llvm::function_ref<Case::Result(IndexRange)> change) {
    size_t total = (*best.*count)();
    for (size_t size = total; size > 0; size = size == 1 ? 0 : (std::min(size, total) + 1) / 2) {
      for (size_t end = total; end > 0;) {
        IndexRange range{end - std::min(size, end), end};
        TENCAST_TRY(bool isKept, attempt(change(range)));
        total = isKept ? (*best.*count)() : total;
        end = std::min(range.first, total);
      }
    }
    return Error::success();
  }

  /// The largest extent goes first.
  Error shrink() {
    for (int64_t limit = std::numeric_limits<int64_t>::max();;) {
      std::map<int64_t, size_t> extents = best->getExtents();
      auto above = extents.lower_bound(limit);
      if (above == extents.begin())
        return Error::success();
      auto [extent, axisCount] = *std::prev(above);
      limit = extent;
      std::vector<Resize> ways{{extent}};
      if (std::any_of(above, extents.end(),
                      [&](const auto &larger) { return extent > 1 && larger.first % extent == 0; }))
        ways.push_back({.from = extent, .scalesMultiples = true});
      for (uint64_t axes = 1; axisCount <= maxSeparateAxes && axes + 1 < 1U << axisCount; ++axes)
        ways.push_back({.from = extent, .axes = axes});
      TENCAST_CHECK(shrink(ways));
    }
  }

  Error shrink(llvm::ArrayRef<Resize> ways) {
    for (Resize resize : ways) {
      for (int64_t smaller : getSmallerExtents(resize.from)) {
        resize.to = smaller;
        TENCAST_TRY(Case::Ptr next, best->withExtents(resize));
        // Axes that cannot part at an extent of 2 cannot at any.
        if (!next && smaller > 1 && resize.axes != Resize().axes)
          break;
        TENCAST_TRY(bool isKept, attempt(next));
        if (isKept)
          return Error::success();
      }
    }
    return Error::success();
  }

  Expected<bool> attempt(Case::Result change) {
    TENCAST_TRY(Case::Ptr next, std::move(change));
    if (!next)
      return false;
    ++testCount;
    TENCAST_TRY(Candidate candidate, write(*next, path, data));
    TENCAST_TRY(bool isInteresting, oracle.isInteresting(candidate, seconds));
    if (isInteresting)
      TENCAST_CHECK(keep(std::move(next)));
    options.progress(llvm::formatv("{0} after {1} tests", describe(), testCount).str());
    return isInteresting;
  }

  Expected<Candidate> write(const Case &model, const std::string &file, DataFile &weights) const {
    TENCAST_CHECK(model.write(file, weights));
    Candidate candidate{file, options.isDump, model.getInputs()};
    TENCAST_CHECK(writeArrays(getInputsPath(file), candidate.inputs));
    return candidate;
  }

  /// Weights that need a file get a new one, so that the model on disk is whole at every moment.
  Error keep(Case::Ptr next) {
    llvm::SmallString<16> suffix;
    do
      fs::createUniquePath(".%%%%%%.data", suffix, /*MakeAbsolute=*/false);
    while (fs::exists(options.output + suffix));
    DataFile weights(options.output + suffix.c_str());
    Error error = write(*next, options.output, weights).takeError();
    std::string obsolete = error ? weights.getPath() : std::exchange(keptData, weights.getPath());
    std::ignore = fs::remove(obsolete);
    if (!error)
      best = std::move(next);
    return error;
  }

  std::string describe() const {
    size_t nodes = best->getNodeCount();
    return llvm::formatv("{0} node{1} and {2:N} bytes", nodes, nodes == 1 ? "" : "s",
                         getFileSize(options.output) + getFileSize(keptData));
  }

  Oracle &oracle;
  const ReduceOptions &options;
  DataFile data; ///< Shared by all candidates.
  std::string path;
  Case::Ptr best;
  std::string keptData;
  double seconds = 0;
  int64_t testCount = 1;
};

} // namespace

std::string getInputsPath(StringRef model) {
  return model.drop_back(llvm::sys::path::extension(model).size()).str() + ".inputs.npz";
}

Expected<std::string> reduce(Case::Ptr start, Oracle &oracle, const ReduceOptions &options) {
  // Better to learn now than after the first test that the result has no place.
  TENCAST_CHECK(StagedFile::create(options.output).takeError());
  if (std::string inputs = getInputsPath(options.output); fs::exists(inputs)) {
    TENCAST_TRY(auto content, mapFile(inputs));
    if (content->getBufferSize() > 0 && !isOwnZip(content->getBuffer()))
      return makeForeignFileError(inputs, "from an earlier reduction");
  }
  // The candidates hold the weights, so only this user may enter it.
  llvm::SmallString<128> parent;
  llvm::sys::path::system_temp_directory(/*erasedOnReboot=*/true, parent);
  std::string folder = joinPath(parent, "tencast-reduce-XXXXXX");
  if (!mkdtemp(folder.data()))
    return makeError("cannot create a folder for candidates: {0}", llvm::sys::StrError());
  llvm::scope_exit removeFolder([&] { std::ignore = fs::remove_directories(folder); });
  interruptOnSignals();
  return Reducer(oracle, options, folder).run(std::move(start));
}

} // namespace tencast::debug
