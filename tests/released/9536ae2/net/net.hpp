/* The Tencast bundle net, for x86-64 on x86_64-unknown-linux-gnu. Generated: do not edit. */
#ifndef TENCAST_BUNDLE_net_HPP
#define TENCAST_BUNDLE_net_HPP

#include "net.h"

#include <array>
#include <cstdio>
#include <cstring>
#include <memory>

/* The model with its buffers. Only the constructor and load_weights allocate. An object serves one
 * call at a time; several may share one copy of the weights. */
class net_model {
public:
  /* Placeholders start as zeros, and each free dimension at its largest. */
  net_model() {
    char *start = allocate(memory_, size_t(213312) + 524288);
    std::memset(start, 0, size_t(213312));
    const uint64_t offsets[] = {0, 131072, 131200, 131264, 131136, 131328, 213248};
    for (size_t i = 0; i < placeholders_.size(); ++i)
      placeholders_[i] = start + offsets[i];
    call_.size = sizeof call_;
    call_.activations = start + size_t(213312);
    readiness_ = net_check(nullptr, 0);
  }

  /* Uses the caller's copy of the weights, which is aligned to TENCAST_ALIGNMENT and outlives the
   * calls. Checks it, and the CPU. */
  bool set_weights(const void *weights, uint64_t size) {
    call_.constants = weights;
    readiness_ = net_check(weights, size);
    return report(readiness_);
  }

  /* Reads net.weights.bin into memory that the object owns. Checks it, and the CPU. */
  bool load_weights(const char *path) {
    const size_t room = size_t(2112) + 1; /* so that a longer file shows */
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
    return report(net_reset(&call_));
  }

  /* What the last function that returned a bool found. */
  int32_t status() const { return status_; }
  const char *error_msg() const { return message_; }

  /* The dimension "rows", from 1 to 4096 */
  void set_dim_layers_rows(int64_t size) { dims0_[0] = size; }

  /* The input "x": float32 [rows, 8] */
  float *arg_layers_x_data() { return static_cast<float *>(placeholders_[0]); }
  float &arg_layers_x(int64_t i0, int64_t i1) { return arg_layers_x_data()[i0 * 8 + i1]; }
  const float *arg_layers_x_data() const { return static_cast<float *>(placeholders_[0]); }
  const float &arg_layers_x(int64_t i0, int64_t i1) const { return arg_layers_x_data()[i0 * 8 + i1]; }
  void set_arg_layers_x_data(const float *data) { placeholders_[0] = const_cast<float *>(data); }
  std::array<int64_t, 2> arg_layers_x_shape() const { return {{dims0_[0], 8}}; }
  int64_t arg_layers_x_count() const { return int64_t(1) * dims0_[0] * 8; }

  /* The output "y": float32 [rows, 5] */
  float *result_layers_y_data() { return static_cast<float *>(placeholders_[5]); }
  float &result_layers_y(int64_t i0, int64_t i1) { return result_layers_y_data()[i0 * 5 + i1]; }
  const float *result_layers_y_data() const { return static_cast<float *>(placeholders_[5]); }
  const float &result_layers_y(int64_t i0, int64_t i1) const { return result_layers_y_data()[i0 * 5 + i1]; }
  void set_result_layers_y_data(float *data) { placeholders_[5] = const_cast<float *>(data); }
  std::array<int64_t, 2> result_layers_y_shape() const { return {{shapes0_[0], 5}}; }
  int64_t result_layers_y_count() const { return int64_t(1) * shapes0_[0] * 5; }

  /* Returns whether it succeeded. */
  bool run_layers() {
    static const char *const messages[] = {
        "the dimension 'rows' must be between 1 and 4096",
        "the dimension 'rows' must be between 1 and 4096",
        nullptr};
    return call(::net_layers_run, dims0_, shapes0_, nullptr, messages);
  }

  /* The dimension "length", from 0 to 7 */
  void set_dim_step_length(int64_t size) { dims1_[0] = size; }

  /* The input "row": float32 [1, 2] */
  float *arg_step_row_data() { return static_cast<float *>(placeholders_[1]); }
  float &arg_step_row(int64_t i0, int64_t i1) { return arg_step_row_data()[i0 * 2 + i1]; }
  const float *arg_step_row_data() const { return static_cast<float *>(placeholders_[1]); }
  const float &arg_step_row(int64_t i0, int64_t i1) const { return arg_step_row_data()[i0 * 2 + i1]; }
  void set_arg_step_row_data(const float *data) { placeholders_[1] = const_cast<float *>(data); }
  std::array<int64_t, 2> arg_step_row_shape() const { return {{1, 2}}; }
  int64_t arg_step_row_count() const { return int64_t(1) * 1 * 2; }

  /* The input "past": float32 [length, 2] */
  float *arg_step_past_data() { return static_cast<float *>(placeholders_[2]); }
  float &arg_step_past(int64_t i0, int64_t i1) { return arg_step_past_data()[i0 * 2 + i1]; }
  const float *arg_step_past_data() const { return static_cast<float *>(placeholders_[2]); }
  const float &arg_step_past(int64_t i0, int64_t i1) const { return arg_step_past_data()[i0 * 2 + i1]; }
  void set_arg_step_past_data(float *data) { placeholders_[2] = const_cast<float *>(data); }
  std::array<int64_t, 2> arg_step_past_shape() const { return {{dims1_[0], 2}}; }
  int64_t arg_step_past_count() const { return int64_t(1) * dims1_[0] * 2; }

  /* The input "total": float32 [1, 2] */
  float *arg_step_total_data() { return static_cast<float *>(placeholders_[3]); }
  float &arg_step_total(int64_t i0, int64_t i1) { return arg_step_total_data()[i0 * 2 + i1]; }
  const float *arg_step_total_data() const { return static_cast<float *>(placeholders_[3]); }
  const float &arg_step_total(int64_t i0, int64_t i1) const { return arg_step_total_data()[i0 * 2 + i1]; }
  void set_arg_step_total_data(float *data) { placeholders_[3] = const_cast<float *>(data); }
  std::array<int64_t, 2> arg_step_total_shape() const { return {{1, 2}}; }
  int64_t arg_step_total_count() const { return int64_t(1) * 1 * 2; }

  /* The output "present": float32 [length + 1, 2] */
  float *result_step_present_data() { return static_cast<float *>(placeholders_[2]); }
  float &result_step_present(int64_t i0, int64_t i1) { return result_step_present_data()[i0 * 2 + i1]; }
  const float *result_step_present_data() const { return static_cast<float *>(placeholders_[2]); }
  const float &result_step_present(int64_t i0, int64_t i1) const { return result_step_present_data()[i0 * 2 + i1]; }
  void set_result_step_present_data(float *data) { placeholders_[2] = const_cast<float *>(data); }
  std::array<int64_t, 2> result_step_present_shape() const { return {{shapes1_[0], 2}}; }
  int64_t result_step_present_count() const { return int64_t(1) * shapes1_[0] * 2; }

  /* The output "next_total": float32 [1, 2] */
  float *result_step_next_total_data() { return static_cast<float *>(placeholders_[3]); }
  float &result_step_next_total(int64_t i0, int64_t i1) { return result_step_next_total_data()[i0 * 2 + i1]; }
  const float *result_step_next_total_data() const { return static_cast<float *>(placeholders_[3]); }
  const float &result_step_next_total(int64_t i0, int64_t i1) const { return result_step_next_total_data()[i0 * 2 + i1]; }
  void set_result_step_next_total_data(float *data) { placeholders_[3] = const_cast<float *>(data); }
  std::array<int64_t, 2> result_step_next_total_shape() const { return {{1, 2}}; }
  int64_t result_step_next_total_count() const { return int64_t(1) * 1 * 2; }

  /* Returns whether it succeeded. */
  bool run_step() {
    static const char *const messages[] = {
        "the dimension 'length' must be between 0 and 7",
        "the dimension 'length' must be between 0 and 7",
        nullptr};
    return call(::net_step_run, dims1_, shapes1_, nullptr, messages);
  }

  /* The input "values": float32 [6] */
  float *arg_find_values_data() { return static_cast<float *>(placeholders_[4]); }
  float &arg_find_values(int64_t i0) { return arg_find_values_data()[i0]; }
  const float *arg_find_values_data() const { return static_cast<float *>(placeholders_[4]); }
  const float &arg_find_values(int64_t i0) const { return arg_find_values_data()[i0]; }
  void set_arg_find_values_data(const float *data) { placeholders_[4] = const_cast<float *>(data); }
  std::array<int64_t, 1> arg_find_values_shape() const { return {{6}}; }
  int64_t arg_find_values_count() const { return int64_t(1) * 6; }

  /* The output "places": int64 [1, places:count] */
  int64_t *result_find_places_data() { return static_cast<int64_t *>(placeholders_[6]); }
  int64_t &result_find_places(int64_t i0, int64_t i1) { return result_find_places_data()[i0 * shapes2_[1] + i1]; }
  const int64_t *result_find_places_data() const { return static_cast<int64_t *>(placeholders_[6]); }
  const int64_t &result_find_places(int64_t i0, int64_t i1) const { return result_find_places_data()[i0 * shapes2_[1] + i1]; }
  void set_result_find_places_data(int64_t *data) { placeholders_[6] = const_cast<int64_t *>(data); }
  std::array<int64_t, 2> result_find_places_shape() const { return {{1, shapes2_[1]}}; }
  int64_t result_find_places_count() const { return int64_t(1) * 1 * shapes2_[1]; }

  /* Returns whether it succeeded. */
  bool run_find() {
    static const char *const messages[] = {
        "the size 'places:count' is below 0",
        "the size 'places:count' is past its bound of 6",
        nullptr};
    return call(::net_find_run, nullptr, shapes2_, nullptr, messages);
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
  std::array<void *, 7> placeholders_{};
  tencast_call call_{};
  int32_t readiness_ = TENCAST_OK, status_ = TENCAST_OK;
  const char *message_ = "";
  int64_t dims0_[1] = {4096};
  int64_t shapes0_[2] = {0, 5};
  int64_t dims1_[1] = {7};
  int64_t shapes1_[4] = {0, 2, 1, 2};
  int64_t shapes2_[2] = {1, 0};
};

#endif
