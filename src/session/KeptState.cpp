// Decides for each call whether state stays where it is, moves to shared pages, or is copied.
#include "session/KeptState.h"

#include "session/Strides.h"

#include <set>

namespace tencast::session {
namespace {

/// Copying less than this takes no longer than the system calls that make and check a view.
constexpr int64_t minSharedBytes = 256 << 10;
/// State gets room for this many times its length. Room costs only the time to check it for writes.
constexpr int64_t roomFactor = 4;
/// On a device, room takes memory at once. A short cache gets more, so that it seldom moves.
constexpr int64_t deviceRoomFactor = 2;
constexpr int64_t minDeviceRoom = 256;
/// Fresh pages cost several times as much as a copy, so the last blocks are used again, up to this
/// size. Two serve a caller who still holds one call's outputs while making the next.
constexpr int64_t maxReusedBytes = 256 << 20;
constexpr size_t reusedBlockCount = 2;
/// A write to a view copies page by page, which is slow. So for this many calls afterwards, the
/// caller gets ordinary arrays.
constexpr int64_t callsAfterWrite = 256;

/// One array as `count` sequences of rows, such as a cache's heads.
struct Rows {
  int64_t count = 1;
  int64_t bytes = 0; ///< Of one row.

  bool operator==(const Rows &) const = default;
};

/// The arrays of one group, one after the other. Each sequence has `room` rows.
struct StateBlock {
  std::vector<Rows> arrays;
  int64_t room = 0;
  std::vector<int64_t> offsets;       ///< Of each array, and then of the end.
  std::unique_ptr<SharedPages> pages; ///< Null if the outputs stay on the device.
  std::shared_ptr<char> onDevice;     ///< Null if the device shares the host's memory.
  /// How many rows each living view shows. No row below the largest may be written. The state mutex
  /// guards it.
  std::multiset<int64_t> lengths;
  int64_t usedRows = 0; ///< All later rows hold zeros. The state mutex guards it.
};

/// What one call's outputs show of a block. Its length is in the block's `lengths`.
struct StateView {
  StateView(std::shared_ptr<StateBlock> block, int64_t length)
      : block(std::move(block)), length(length),
        pages(this->block->pages ? this->block->pages->createView() : nullptr) {}
  StateView(const StateView &) = delete;
  StateView &operator=(const StateView &) = delete;
  ~StateView() {
    std::scoped_lock lock(getStateMutex());
    block->lengths.erase(block->lengths.find(length));
  }

  char *getData() const { return pages ? pages->getData() : block->onDevice.get(); }

  std::shared_ptr<StateBlock> block;
  int64_t length;
  std::unique_ptr<PrivateView> pages; ///< Null if the block has none, or they could not be mapped.
};

/// The deleter of an output's pointer, by which the output is known again when it is fed.
struct StateOwner {
  void operator()(char *) const {}

  uint64_t group;
  /// One of these holds the memory.
  std::shared_ptr<StateView> view;
  std::shared_ptr<char> array;
};

/// Null unless the feed lies in the output of some state.
const StateOwner *findOwner(const Feed &feed) {
  return feed.earlierOutput ? std::get_deleter<StateOwner>(*feed.earlierOutput) : nullptr;
}

/// A view of `length` rows, for a call that writes those from `first` on. Null if an earlier output
/// shows any of these, or may do so in another process.
std::shared_ptr<StateView> claimRows(const std::shared_ptr<StateBlock> &block, int64_t first,
                                     int64_t length) {
  {
    std::scoped_lock lock(getStateMutex());
    if (length > block->room || (block->pages && block->pages->isInherited()) ||
        block->lengths.upper_bound(first) != block->lengths.end())
      return nullptr;
    block->lengths.insert(length);
    block->usedRows = std::max(block->usedRows, length);
  }
  auto view = std::make_shared<StateView>(block, length);
  return view->pages || !block->pages ? view : nullptr;
}

/// Erases what earlier caches left behind the rows of a block's only view. It would lie in the
/// outputs' gaps, which `torch.save` and others store with the rest.
void clearUnusedRows(const StateView &view) {
  StateBlock &block = *view.block;
  if (!block.pages)
    return;
  std::unique_lock lock(getStateMutex());
  int64_t stale = std::exchange(block.usedRows, view.length) - view.length;
  lock.unlock();
  for (auto [rows, offset] : llvm::zip(block.arrays, block.offsets))
    for (int64_t index = 0; index < rows.count; ++index)
      std::fill_n(block.pages->getData() + offset + (index * block.room + view.length) * rows.bytes,
                  stale * rows.bytes, 0);
}

} // namespace

/// States that grow alike, or that have one shape and do not grow. They are treated alike in each
/// call. One that does not grow counts as a single row.
class KeptState::Group {
public:
  struct Member {
    size_t input;
    size_t output;
    int64_t slot;
    ElementType type;
    std::optional<size_t> axis; ///< Along which it grows.
  };

  Error place(Call &call) {
    const Member &first = members.front();
    int64_t before = first.axis ? call.binding.inputs[first.input]->shape[*first.axis] : 1;
    int64_t after = first.axis ? getShape(call, first)[*first.axis] : 1;
    std::vector<Rows> arrays;
    int64_t rowBytes = 0; // Of all arrays together.
    for (const Member &member : members) {
      TENCAST_CHECK(HostTensor::countBytes(member.type, getShape(call, member)).takeError());
      const Rows &rows = arrays.emplace_back(getRows(call, member));
      rowBytes += rows.count * rows.bytes;
    }

    std::shared_ptr<StateView> view;
    bool isInPlace = false;
    // No copy across a bus is too small to matter.
    int64_t minBytes = call.staging ? 1 : minSharedBytes;
    if (call.strides && before * rowBytes >= minBytes && after <= maxRoom && isFedBack(call)) {
      view = extend(call, arrays, before, after);
      isInPlace = view != nullptr;
      if (!view && (staysOnDevice(call) || plainCalls.fetch_sub(1) <= 0)) {
        plainCalls = 0;
        view = startAnew(call, arrays, after);
      }
    }

    int64_t room = view ? view->block->room : std::max<int64_t>(after, 1);
    if (roomIndex)
      call.dims[*roomIndex] = room;
    if (view)
      giveView(call, view);
    else
      TENCAST_CHECK(giveArrays(call, call.strides && after * rowBytes >= minBytes));
    if (!isInPlace && !staysOnDevice(call))
      copyInputs(call, room, before * rowBytes);
    if (!call.staging)
      return Error::success();

    llvm::SmallVector<char *> onHost;
    TENCAST_CHECK(moveToDevice(call, view.get(), onHost));
    if (!isInPlace)
      copyInputsOnDevice(call, arrays, room, before);
    if (!staysOnDevice(call))
      fetchNewRows(call, arrays, onHost, view.get(), room, before, after);
    return Error::success();
  }

  Exprs key; ///< The room, or else the shape.
  std::vector<Member> members;
  std::optional<size_t> roomIndex; ///< Among the dimensions.
  int64_t maxRoom = 1;

private:
  static bool staysOnDevice(const Call &call) { return call.staging && call.staging->keepsOutputs; }

  static llvm::ArrayRef<int64_t> getShape(const Call &call, const Member &member) {
    return call.plan.outputs[member.output].shape;
  }

  static Rows getRows(const Call &call, const Member &member) {
    Rows rows{.bytes = getInfo(member.type).bytes};
    for (auto [axis, extent] : llvm::enumerate(getShape(call, member)))
      if (axis != member.axis)
        (member.axis && axis < *member.axis ? rows.count : rows.bytes) *= extent;
    return rows;
  }

  static Strides getStrides(const Call &call, const Member &member, int64_t room) {
    llvm::SmallVector<int64_t, 6> shape(getShape(call, member));
    if (member.axis)
      shape[*member.axis] = room;
    return getByteStrides(member.type, shape);
  }

  /// The outputs of another model, or of another part of this one, are ordinary inputs.
  bool isFedBack(const Call &call) const {
    return llvm::all_of(members, [&](const Member &member) {
      const StateOwner *owner = findOwner(*call.binding.inputs[member.input]);
      return owner && owner->group == identity;
    });
  }

  /// The view whose arrays the feeds are, each in its own place and from its first row on.
  const StateView *findView(const Call &call, const std::vector<Rows> &arrays) const {
    const StateOwner &owner = *findOwner(*call.binding.inputs[members.front().input]);
    if (!owner.view || owner.view->block->arrays != arrays)
      return nullptr;
    const StateView &view = *owner.view;
    for (auto [member, offset] : llvm::zip(members, view.block->offsets)) {
      const Feed &feed = *call.binding.inputs[member.input];
      if (feed.data != view.getData() + offset)
        return nullptr;
      Strides given = getByteStrides(member.type, feed);
      Strides wanted = getStrides(call, member, view.block->room);
      for (auto [axis, extent] : llvm::enumerate(feed.shape))
        if (extent > 1 && given[axis] != wanted[axis])
          return nullptr;
    }
    return &view;
  }

  /// Null unless the feeds can grow where they are.
  std::shared_ptr<StateView> extend(const Call &call, const std::vector<Rows> &arrays,
                                    int64_t before, int64_t after) {
    const StateView *fed = findView(call, arrays);
    if (!fed || fed->length != before || fed->block->room > maxRoom ||
        staysOnDevice(call) != !fed->pages)
      return nullptr;
    if (fed->pages && fed->pages->wasWritten()) {
      plainCalls = callsAfterWrite;
      return nullptr;
    }
    return claimRows(fed->block, before, after);
  }

  /// A view of a block that holds nothing of value. Null if none can be had.
  std::shared_ptr<StateView> startAnew(const Call &call, const std::vector<Rows> &arrays,
                                       int64_t length) {
    std::unique_lock lock(getStateMutex());
    auto known = recentBlocks;
    lock.unlock();
    for (const std::shared_ptr<StateBlock> &block : known) {
      if (!block || block->arrays != arrays || staysOnDevice(call) != !block->pages)
        continue;
      if (std::shared_ptr<StateView> view = claimRows(block, 0, length)) {
        clearUnusedRows(*view);
        return view;
      }
    }

    int64_t room =
        call.staging ? std::max(deviceRoomFactor * length, minDeviceRoom) : roomFactor * length;
    auto block = std::make_shared<StateBlock>(arrays, std::min(room, maxRoom));
    block->offsets = {0};
    for (const Rows &rows : arrays)
      block->offsets.push_back(int64_t(llvm::alignTo(
          block->offsets.back() + rows.count * block->room * rows.bytes, TENCAST_ALIGNMENT)));
    if (!staysOnDevice(call)) {
      block->pages = SharedPages::allocate(block->offsets.back());
      if (!block->pages)
        return nullptr;
    }
    if (call.staging) {
      std::optional<HostTensor> memory = llvm::expectedToOptional(
          call.staging->pool.allocate(ElementType::UInt8, block->offsets.back()));
      if (!memory)
        return nullptr;
      block->onDevice = memory->data;
    }
    std::shared_ptr<StateView> view = claimRows(block, 0, length);
    if (block->offsets.back() <= maxReusedBytes) {
      std::scoped_lock guard(getStateMutex());
      std::swap(recentBlocks.back(), block); // The oldest is freed after unlocking.
      std::ranges::rotate(recentBlocks, recentBlocks.end() - 1);
    }
    return view;
  }

  void giveView(Call &call, const std::shared_ptr<StateView> &view) const {
    std::shared_ptr<char> owner(view->getData(), StateOwner{.group = identity, .view = view});
    if (view->pages)
      call.views.push_back(view->pages.get());
    call.strides->resize(call.outputs.size());
    for (auto [member, offset] : llvm::zip(members, view->block->offsets)) {
      call.placeholders[member.slot] =
          (view->pages ? view->block->pages->getData() : view->getData()) + offset;
      call.outputs[member.output] = {
          member.type, llvm::to_vector<6>(getShape(call, member)), {owner, owner.get() + offset}};
      Strides strides = getStrides(call, member, view->block->room);
      (*call.strides)[member.output].assign(strides.begin(), strides.end());
    }
  }

  Error giveArrays(Call &call, bool mayBeKept) const {
    for (const Member &member : members) {
      HostTensor &output = call.outputs[member.output];
      llvm::ArrayRef<int64_t> shape = getShape(call, member);
      if (!output.data) { // Otherwise it is an array of the caller's.
        TENCAST_TRY(output, staysOnDevice(call) ? call.staging->pool.allocate(member.type, shape)
                                                : call.memory.allocate(member.type, shape));
      }
      char *data = output.data.get();
      call.placeholders[member.slot] = data;
      if (mayBeKept)
        output.data = {data, StateOwner{.group = identity, .array = std::move(output.data)}};
    }
    return Error::success();
  }

  void copyInputs(const Call &call, int64_t room, int64_t bytes) const {
    ThreadPool alone;
    const ThreadPool &threads = bytes < minSharedBytes ? alone : call.threads;
    auto parts = int32_t(llvm::divideCeil(threads.getSize(), members.size()));
    threads.forEach(int32_t(members.size()) * parts, [&](int32_t index) {
      const Member &member = members[index / parts];
      copyStrided(member.type, *call.binding.inputs[member.input],
                  static_cast<char *>(call.placeholders[member.slot]),
                  getStrides(call, member, room), index % parts, parts);
    });
  }

  /// Points each slot that has an array on the host at one on the device, and lists the former.
  Error moveToDevice(Call &call, const StateView *view, llvm::SmallVector<char *> &onHost) const {
    if (staysOnDevice(call))
      return Error::success();
    for (auto [index, member] : llvm::enumerate(members)) {
      void *&array = call.placeholders[member.slot];
      onHost.push_back(static_cast<char *>(array));
      if (view) {
        array = view->block->onDevice.get() + view->block->offsets[index];
      } else {
        TENCAST_TRY(array, call.staging->allocateScratch(member.type, getShape(call, member)));
      }
    }
    return Error::success();
  }

  /// A feed on the host that is an unchanged view is read from the device, which has it too.
  void copyInputsOnDevice(const Call &call, const std::vector<Rows> &arrays, int64_t room,
                          int64_t before) const {
    const StateView *fed = isFedBack(call) ? findView(call, arrays) : nullptr;
    bool isMirrored = fed && fed->pages && before <= fed->length && !fed->pages->wasWritten();
    for (auto [index, member] : llvm::enumerate(members)) {
      Feed feed = *call.binding.inputs[member.input];
      if (isMirrored) {
        feed.data = fed->block->onDevice.get() + fed->block->offsets[index];
        feed.isOnDevice = true;
      }
      call.staging->addCopyIn(member.type, feed,
                              static_cast<char *>(call.placeholders[member.slot]),
                              getStrides(call, member, room));
    }
  }

  /// The arrays of a block mostly have one shape, and one copy then serves them all.
  void fetchNewRows(const Call &call, const std::vector<Rows> &arrays,
                    llvm::ArrayRef<char *> onHost, const StateView *view, int64_t room,
                    int64_t before, int64_t after) const {
    int64_t together = view && llvm::all_equal(arrays) ? std::ssize(arrays) : 1;
    for (size_t index = 0; index < arrays.size(); index += together) {
      const Rows &rows = arrays[index];
      Strides strides{view ? view->block->offsets[1] : 0, room * rows.bytes, 1};
      int64_t first = before * rows.bytes;
      call.staging->copyOut(ElementType::UInt8,
                            {together, rows.count, (after - before) * rows.bytes},
                            static_cast<char *>(call.placeholders[members[index].slot]) + first,
                            strides, onHost[index] + first, strides);
    }
  }

  static inline std::atomic<uint64_t> groupCount = 0;
  /// Unlike its address, this is never another group's.
  uint64_t identity = groupCount++;
  std::array<std::shared_ptr<StateBlock>, reusedBlockCount> recentBlocks; ///< The latest first.
  std::atomic<int64_t> plainCalls = 0; ///< How many more calls get ordinary arrays.
};

KeptState::KeptState(const bundle::Loaded &loaded) {
  const Signature &signature = loaded.getEntry().signature;
  llvm::DenseMap<int64_t, size_t> inputs; // By slot.
  for (auto [index, input] : llvm::enumerate(signature.inputs))
    inputs[input.slot] = index;
  for (auto [index, output] : llvm::enumerate(signature.outputs)) {
    auto input = inputs.find(output.slot);
    if (input == inputs.end() || loaded.symbols.placeholders[output.slot].isState)
      continue;
    Group::Member member{input->second, index, output.slot, output.type};
    for (auto [axis, room] : llvm::enumerate(output.capacity))
      if (room != output.shape[axis])
        member.axis = axis;
    Exprs key = member.axis ? Exprs{output.capacity[*member.axis]} : output.shape;
    auto group = llvm::find_if(groups, [&](const auto &known) { return known->key == key; });
    if (group == groups.end()) {
      group = groups.insert(group, std::make_unique<Group>());
      (*group)->key = key;
      if (const Atom *room = member.axis ? key.front().asAtom() : nullptr) {
        (*group)->roomIndex = std::ranges::find(signature.dims, room->name, &Dimension::name) -
                              signature.dims.begin();
        (*group)->maxRoom = room->range.max;
        ++roomCount;
      }
    }
    (*group)->members.push_back(member);
    slots.insert(output.slot);
  }
}

KeptState::~KeptState() = default;

Error KeptState::place(Call &call) {
  for (Group &group : llvm::make_pointee_range(groups))
    TENCAST_CHECK(group.place(call));
  return Error::success();
}

} // namespace tencast::session
