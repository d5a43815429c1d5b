// The layouts and numbers are those of DLPack 1.1.
#include "DLPack.h"

#include <algorithm>

namespace tencast::python {
namespace {

using namespace nb::literals;

constexpr int dlpackPinned = 3;
constexpr int dlpackManaged = 13;
constexpr uint64_t isReadOnlyFlag = 1;
constexpr uint64_t isCopiedFlag = 2;

struct DlType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes = 1;

  bool operator==(const DlType &) const = default;
};

struct DlTensor {
  char *data;
  int32_t deviceKind;
  int32_t deviceIndex;
  int32_t rank;
  DlType type;
  int64_t *shape;
  int64_t *strides; ///< In elements. Null if it is dense.
  uint64_t byteOffset;
};

/// `DLManagedTensor`
struct Unversioned {
  static constexpr const char *name = "dltensor";
  static constexpr const char *usedName = "used_dltensor";

  DlTensor tensor;
  void *owner;
  void (*deleter)(Unversioned *);
};

/// `DLManagedTensorVersioned`
struct Versioned {
  static constexpr const char *name = "dltensor_versioned";
  static constexpr const char *usedName = "used_dltensor_versioned";

  uint32_t major = 1;
  uint32_t minor = 1;
  void *owner;
  void (*deleter)(Versioned *);
  uint64_t flags;
  DlTensor tensor;
};

struct NamedType {
  std::string_view name;
  DlType type;
};

/// Types of under 8 bits are left out: DLPack packs them, and Tencast gives each a byte.
constexpr NamedType namedTypes[] = {{"float32", {2, 32}},
                                    {"float16", {2, 16}},
                                    {"float64", {2, 64}},
                                    {"bfloat16", {4, 16}},
                                    {"complex64", {5, 64}},
                                    {"complex128", {5, 128}},
                                    {"bool", {6, 8}},
                                    {"int8", {0, 8}},
                                    {"int16", {0, 16}},
                                    {"int32", {0, 32}},
                                    {"int64", {0, 64}},
                                    {"uint8", {1, 8}},
                                    {"uint16", {1, 16}},
                                    {"uint32", {1, 32}},
                                    {"uint64", {1, 64}},
                                    {"float8_e4m3fn", {10, 8}},
                                    {"float8_e4m3fnuz", {11, 8}},
                                    {"float8_e5m2", {12, 8}},
                                    {"float8_e5m2fnuz", {13, 8}},
                                    {"float8_e8m0fnu", {14, 8}}};

bool isGpuKind(int kind) { return kind == dlpackCuda || kind == dlpackManaged; }

/// A producer that predates versions takes only the stream.
nb::object requestCapsule(nb::handle object, uintptr_t stream) {
  nb::object method = object.attr("__dlpack__");
  try {
    return method("stream"_a = stream, "max_version"_a = nb::make_tuple(1, 1));
  } catch (const nb::python_error &error) {
    if (!error.matches(PyExc_TypeError))
      throw;
  }
  return method("stream"_a = stream);
}

template <typename Managed>
ImportedArray consume(nb::handle capsule) {
  auto *managed = static_cast<Managed *>(PyCapsule_GetPointer(capsule.ptr(), Managed::name));
  PyCapsule_SetName(capsule.ptr(), Managed::usedName);
  std::shared_ptr<Managed> owner(managed, [](Managed *self) {
    if (self->deleter)
      self->deleter(self);
  });
  bool isReadOnly = false;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    if (managed->major != Versioned().major)
      throw api::Error("it has version " + std::to_string(managed->major) + " of DLPack, not 1");
    isReadOnly = managed->flags & isReadOnlyFlag;
  }
  const DlTensor &given = managed->tensor;
  bool isOnGpu = isGpuKind(given.deviceKind);
  if (!isOnGpu && given.deviceKind != dlpackCpu && given.deviceKind != dlpackPinned)
    throw api::Error("its memory is neither the host's nor an NVIDIA GPU's");
  const auto *named = std::ranges::find(namedTypes, given.type, &NamedType::type);
  if (named == std::end(namedTypes))
    throw api::Error("its type (code " + std::to_string(given.type.code) + " of DLPack, with " +
                     std::to_string(given.type.bits) + " bits) cannot be taken" +
                     (isOnGpu ? " on a GPU" : ""));

  GpuArray array{{.type = named->name,
                  .shape = {given.shape, given.shape + given.rank},
                  .data = {owner, given.data + given.byteOffset}}};
  for (int32_t axis = 0; given.strides && axis < given.rank; ++axis)
    array.strides.push_back(given.strides[axis] * (given.type.bits / 8));
  return {std::move(array), isOnGpu ? std::optional(given.deviceIndex) : std::nullopt,
          given.type.bits / 8, isReadOnly};
}

template <typename Managed>
nb::object produce(GpuArray array, int gpuIndex, DlType type, bool isCopy) {
  struct Export {
    GpuArray array;
    std::vector<int64_t> strides;
    Managed managed{};
  };
  auto made = std::make_unique<Export>(Export{std::move(array)});
  std::vector<int64_t> &shape = made->array.tensor.shape;
  made->strides.resize(shape.size());
  int64_t count = 1;
  for (size_t axis = shape.size(); axis-- > 0; count *= shape[axis])
    made->strides[axis] = count;
  made->managed.tensor = {.data = count > 0 ? made->array.tensor.data.get() : nullptr,
                          .deviceKind = dlpackCuda,
                          .deviceIndex = gpuIndex,
                          .rank = int32_t(shape.size()),
                          .type = type,
                          .shape = shape.data(),
                          .strides = made->strides.data()};
  made->managed.owner = made.get();
  made->managed.deleter = [](Managed *self) { delete static_cast<Export *>(self->owner); };
  if constexpr (std::is_same_v<Managed, Versioned>)
    made->managed.flags = isCopy ? isCopiedFlag : 0;
  // A consumer renames the capsule, and then calls the deleter itself.
  nb::object capsule =
      stealChecked(PyCapsule_New(&made->managed, Managed::name, [](PyObject *self) {
        if (!PyCapsule_IsValid(self, Managed::name))
          return;
        auto *managed = static_cast<Managed *>(PyCapsule_GetPointer(self, Managed::name));
        managed->deleter(managed);
      }));
  std::ignore = made.release();
  return capsule;
}

} // namespace

api::Feed GpuArray::asFeed() const {
  api::Feed feed = tensor.asFeed();
  feed.strides = strides;
  feed.earlierOutput = &tensor.data;
  feed.isOnDevice = true;
  return feed;
}

std::optional<int> findGpuIndex(nb::handle object) {
  if (!nb::hasattr(object, "__dlpack_device__"))
    return std::nullopt;
  try {
    nb::object device = object.attr("__dlpack_device__")();
    auto get = [&](int index) { return int(nb::int_(nb::object(device[index]))); };
    return isGpuKind(get(0)) ? std::optional(get(1)) : std::nullopt;
  } catch (const nb::python_error &error) {
    // An array that DLPack cannot describe, such as a sharded one, may still convert to NumPy's.
    if (!error.matches(PyExc_Exception))
      throw;
    return std::nullopt;
  }
}

GpuArray importArray(nb::handle object, uintptr_t stream) {
  nb::object capsule;
  try {
    capsule = requestCapsule(object, stream);
  } catch (const nb::python_error &error) {
    if (!error.matches(PyExc_Exception))
      throw;
    throw api::Error(nb::str(error.value()).c_str());
  }
  ImportedArray imported = importCapsule(capsule);
  if (!imported.gpuIndex)
    throw api::Error("its library has handed over memory that is not a GPU's");
  return std::move(imported.array);
}

ImportedArray importCapsule(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::name))
    return consume<Versioned>(capsule);
  if (PyCapsule_IsValid(capsule.ptr(), Unversioned::name))
    return consume<Unversioned>(capsule);
  throw api::Error("its __dlpack__ has returned no unused capsule");
}

nb::object exportArray(GpuArray array, int gpuIndex, bool isVersioned, bool isCopy) {
  const auto *named = std::ranges::find(namedTypes, array.tensor.type, &NamedType::name);
  if (named == std::end(namedTypes))
    throw nb::buffer_error(
        ("DLPack has no " + std::string(array.tensor.type) + " of a byte each; use numpy()")
            .c_str());
  return (isVersioned ? produce<Versioned> : produce<Unversioned>)(std::move(array), gpuIndex,
                                                                   named->type, isCopy);
}

} // namespace tencast::python
