// Takes the largest buffer off the highest peak, for as long as a lender has room for one.
#include "memory/Lending.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"

namespace tencast::memory {
namespace {

class Borrower {
public:
  Borrower(llvm::ArrayRef<Request> requests, llvm::ArrayRef<Lender> lenders, int64_t alignment,
           llvm::function_ref<bool(size_t, size_t)> mayLend)
      : requests(requests), lenders(lenders), alignment(alignment), mayLend(mayLend),
        loans(requests.size()), guests(lenders.size()) {
    for (const Request &request : requests) {
      liveBytes.resize(std::max<size_t>(liveBytes.size(), request.upper));
      addLiveBytes(request, request.size);
    }
  }

  std::vector<std::optional<Loan>> run() {
    auto waiting = llvm::to_vector(llvm::seq(requests.size()));
    llvm::sort(waiting, [&](size_t lhs, size_t rhs) {
      return std::pair(-requests[lhs].size, lhs) < std::pair(-requests[rhs].size, rhs);
    });
    llvm::SmallVector<size_t> unproven; // The loans since the peak last fell.
    for (int64_t lowest = INT64_MAX; !liveBytes.empty();) {
      auto peak = llvm::max_element(liveBytes);
      if (*peak < std::exchange(lowest, *peak))
        unproven.clear();
      auto *next = llvm::find_if(waiting, [&, step = peak - liveBytes.begin()](size_t index) {
        return requests[index].lower <= step && step < requests[index].upper;
      });
      if (next == waiting.end())
        break;
      // Room only shrinks, so a request that finds none is not tried again.
      if (lend(*next))
        unproven.push_back(*next);
      waiting.erase(next);
    }
    for (size_t index : unproven)
      loans[index].reset();
    return std::move(loans);
  }

private:
  void addLiveBytes(const Request &request, int64_t bytes) {
    for (int64_t step = request.lower; step < request.upper; ++step)
      liveBytes[step] += bytes;
  }

  /// The lowest offset at which the request meets none of the lender's guests.
  int64_t findOffset(const Request &request, size_t lender) const {
    int64_t offset = 0;
    for (size_t index : guests[lender]) {
      const Request &guest = requests[index];
      int64_t start = loans[index]->offset;
      if (guest.lower < request.upper && request.lower < guest.upper &&
          start < offset + request.size)
        offset = std::max(offset, int64_t(llvm::alignTo(start + guest.size, alignment)));
    }
    return offset;
  }

  /// Chooses the lender that is needed back first, and so is of least use to the others.
  bool lend(size_t index) {
    const Request &request = requests[index];
    std::optional<Loan> &loan = loans[index];
    auto getWorth = [&](size_t lender) {
      return std::pair(lenders[lender].until, lenders[lender].size);
    };
    for (auto [number, lender] : llvm::enumerate(lenders))
      if (request.upper <= lender.until && mayLend(index, number) &&
          (!loan || getWorth(number) < getWorth(loan->lender)))
        if (int64_t offset = findOffset(request, number); offset + request.size <= lender.size)
          loan = {number, offset};
    if (!loan)
      return false;
    llvm::SmallVector<size_t> &others = guests[loan->lender];
    others.insert(llvm::partition_point(
                      others, [&](size_t other) { return loans[other]->offset < loan->offset; }),
                  index);
    addLiveBytes(request, -request.size);
    return true;
  }

  llvm::ArrayRef<Request> requests;
  llvm::ArrayRef<Lender> lenders;
  int64_t alignment;
  llvm::function_ref<bool(size_t, size_t)> mayLend;
  std::vector<std::optional<Loan>> loans;
  std::vector<llvm::SmallVector<size_t>> guests; ///< Of each lender, by their offsets.
  std::vector<int64_t> liveBytes;                ///< At each step, of the requests with no loan.
};

} // namespace

std::vector<std::optional<Loan>> borrow(llvm::ArrayRef<Request> requests,
                                        llvm::ArrayRef<Lender> lenders, int64_t alignment,
                                        llvm::function_ref<bool(size_t, size_t)> mayLend) {
  return Borrower(requests, lenders, alignment, mayLend).run();
}

} // namespace tencast::memory
