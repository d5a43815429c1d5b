/* The Tencast bundle bags, for x86-64 on x86_64-unknown-linux-gnu. Generated: do not edit. */
#ifndef TENCAST_BUNDLE_bags_HPP
#define TENCAST_BUNDLE_bags_HPP

#include "bags.h"

#include <array>
#include <cstdio>
#include <cstring>
#include <memory>

/* The model with its buffers. Only the constructor and load_weights allocate. An object serves one
 * call at a time; several may share one copy of the weights. */
class bags_model {
public:
  /* Placeholders start as zeros, and each free dimension at its largest. */
  bags_model() {
    char *start = allocate(memory_, size_t(192) + 192);
    std::memset(start, 0, size_t(192));
    const uint64_t offsets[] = {0, 64, 128};
    for (size_t i = 0; i < placeholders_.size(); ++i)
      placeholders_[i] = start + offsets[i];
    call_.size = sizeof call_;
    call_.activations = start + size_t(192);
    readiness_ = bags_check(nullptr, 0);
  }

  /* Uses the caller's copy of the weights, which is aligned to TENCAST_ALIGNMENT and outlives the
   * calls. Checks it, and the CPU. */
  bool set_weights(const void *weights, uint64_t size) {
    call_.constants = weights;
    readiness_ = bags_check(weights, size);
    return report(readiness_);
  }

  /* Reads bags.weights.bin into memory that the object owns. Checks it, and the CPU. */
  bool load_weights(const char *path) {
    const size_t room = size_t(192) + 1; /* so that a longer file shows */
    char *weights = allocate(weights_, room);
    std::FILE *file = std::fopen(path, "rb");
    size_t size = file ? std::fread(weights, 1, room, file) : room;
    if (file)
      std::fclose(file);
    return set_weights(weights, size) ||
           report(status_, file ? nullptr : "cannot open the weights file");
  }

  void set_thread_pool(tencast_parallel_for parallel_for, void *pool) {
    call_.parallel_for = parallel_for;
    call_.pool = pool;
  }

  /* For random operators. Each run then takes the next seed. */
  void set_seed(uint64_t seed) { call_.seed = seed; }

  /* Sets all state to zero. */
  bool reset() {
    call_.placeholders = placeholders_.data();
    return report(bags_reset(&call_));
  }

  /* What the last function that returned a bool found. */
  int32_t status() const { return status_; }
  const char *error_msg() const { return message_; }

  /* The input "indices": int64 [6] */
  int64_t *arg_indices_data() { return static_cast<int64_t *>(placeholders_[0]); }
  int64_t &arg_indices(int64_t i0) { return arg_indices_data()[i0]; }
  const int64_t *arg_indices_data() const { return static_cast<int64_t *>(placeholders_[0]); }
  const int64_t &arg_indices(int64_t i0) const { return arg_indices_data()[i0]; }
  void set_arg_indices_data(const int64_t *data) { placeholders_[0] = const_cast<int64_t *>(data); }
  std::array<int64_t, 1> arg_indices_shape() const { return {{6}}; }
  int64_t arg_indices_count() const { return int64_t(1) * 6; }
  void set_arg_indices_length(int64_t length) { lengths0_[0] = length; }

  /* The input "offsets": int64 [4] */
  int64_t *arg_offsets_data() { return static_cast<int64_t *>(placeholders_[1]); }
  int64_t &arg_offsets(int64_t i0) { return arg_offsets_data()[i0]; }
  const int64_t *arg_offsets_data() const { return static_cast<int64_t *>(placeholders_[1]); }
  const int64_t &arg_offsets(int64_t i0) const { return arg_offsets_data()[i0]; }
  void set_arg_offsets_data(const int64_t *data) { placeholders_[1] = const_cast<int64_t *>(data); }
  std::array<int64_t, 1> arg_offsets_shape() const { return {{4}}; }
  int64_t arg_offsets_count() const { return int64_t(1) * 4; }
  void set_arg_offsets_length(int64_t length) { lengths0_[1] = length; }

  /* The output "sums": float32 [3, 4] */
  float *result_sums_data() { return static_cast<float *>(placeholders_[2]); }
  float &result_sums(int64_t i0, int64_t i1) { return result_sums_data()[i0 * 4 + i1]; }
  const float *result_sums_data() const { return static_cast<float *>(placeholders_[2]); }
  const float &result_sums(int64_t i0, int64_t i1) const { return result_sums_data()[i0 * 4 + i1]; }
  void set_result_sums_data(float *data) { placeholders_[2] = const_cast<float *>(data); }
  std::array<int64_t, 2> result_sums_shape() const { return {{3, 4}}; }
  int64_t result_sums_count() const { return int64_t(1) * 3 * 4; }

  /* Returns whether it succeeded. */
  bool run() {
    static const char *const messages[] = {
        "the length of 'offsets' must be between 1 and 4",
        "the length of 'indices' must be between 0 and 6",
        "Loop node 'sums': an index is out of range for the extent 10",
        nullptr};
    return call(::bags_run, nullptr, shapes0_, lengths0_, messages);
  }

private:
  static char *allocate(std::unique_ptr<char[]> &owner, size_t size) {
    owner.reset(new char[size + TENCAST_ALIGNMENT]);
    return owner.get() + TENCAST_ALIGNMENT - uintptr_t(owner.get()) % TENCAST_ALIGNMENT;
  }

  bool report(int32_t code, const char *message = nullptr) {
    status_ = code;
    message_ = message                       ? message
               : code == TENCAST_BAD_CALL    ? "an array is null, or the weights are misaligned"
               : code == TENCAST_BAD_WEIGHTS ? "the weights are missing, damaged or another bundle's"
               : code == TENCAST_BAD_CPU     ? "this CPU cannot run the bundle"
                                             : "";
    return code == TENCAST_OK;
  }

  bool call(int32_t (*function)(const tencast_call *), const int64_t *dims, int64_t *shapes,
            const int64_t *lengths, const char *const *messages) {
    if (readiness_ != TENCAST_OK)
      return report(readiness_);
    int32_t check = -1;
    call_.placeholders = placeholders_.data();
    call_.dims = dims;
    call_.output_shapes = shapes;
    call_.lengths = lengths;
    call_.failed_check = &check;
    int32_t code = function(&call_);
    call_.failed_check = nullptr;
    ++call_.seed;
    return report(code, check < 0 ? nullptr : messages[check]);
  }

  std::unique_ptr<char[]> memory_, weights_;
  std::array<void *, 3> placeholders_{};
  tencast_call call_{};
  int32_t readiness_ = TENCAST_OK, status_ = TENCAST_OK;
  const char *message_ = "";
  int64_t shapes0_[2] = {3, 4};
  int64_t lengths0_[3] = {6, 4, 0};
};

#endif
