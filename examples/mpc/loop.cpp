// Swings a simulated pole up and balances it, with the bundle `mpc` as the controller. All memory
// is static, and the same file serves the host and the microcontroller.
#include "loop.h"
#include "mpc.h"

#include <math.h>

namespace {

constexpr float period = 0.04F;
constexpr int periods = 150;

/// Its pole is a tenth heavier than the controller believes, and its cart has friction.
struct Plant {
  float position = 0, angle = 3.1F, speed = 0, spin = 0;

  void run(float force) {
    constexpr int steps = 20;
    constexpr float cartMass = 1, poleMass = 0.22F, length = 0.5F, gravity = 9.81F, friction = 0.1F;
    for (int step = 0; step < steps; ++step) {
      float sine = sinf(angle), cosine = cosf(angle);
      float push = force - friction * speed;
      push += poleMass * sine * (length * spin * spin - gravity * cosine);
      float acceleration = push / (cartMass + poleMass * sine * sine);
      speed += period / steps * acceleration;
      spin += period / steps * (gravity * sine - acceleration * cosine) / length;
      position += period / steps * speed;
      angle += period / steps * spin;
    }
  }
};

/// With three decimals. A microcontroller's `printf` would link an allocator.
void printNumber(float number) {
  char text[] = "         ";
  char *place = text + sizeof text - 1;
  long rest = lroundf(fminf(fabsf(number), 999) * 1000);
  for (int digit = 0; digit < 4 || rest > 0; ++digit, rest /= 10) {
    if (digit == 3)
      *--place = '.';
    *--place = static_cast<char>('0' + rest % 10);
  }
  if (number < 0)
    *--place = '-';
  print(text);
}

alignas(TENCAST_ALIGNMENT) unsigned char activations[MPC_ACTIVATIONS_SIZE];
float plan[MPC_INPUT_PLAN_ELEMENTS]; // The bundle updates it in place.

} // namespace

int runClosedLoop() {
  float state[MPC_INPUT_STATE_ELEMENTS];
  float force = 0;
  void *placeholders[MPC_PLACEHOLDER_COUNT];
  placeholders[MPC_INPUT_STATE_INDEX] = state;
  placeholders[MPC_INPUT_PLAN_INDEX] = plan;
  placeholders[MPC_OUTPUT_RESULT_FORCE_INDEX] = &force;
  tencast_call call = {};
  call.size = sizeof call;
  call.activations = activations;
  call.placeholders = placeholders;

  Plant plant;
  print("     time position    angle    force\n");
  for (int count = 0; count < periods; ++count) {
    state[0] = plant.position;
    state[1] = plant.angle;
    state[2] = plant.speed;
    state[3] = plant.spin;
    if (int32_t status = mpc_run(&call))
      return status;
    const float row[] = {period * static_cast<float>(count), plant.position, plant.angle, force};
    for (float number : row)
      printNumber(number);
    print("\n");
    plant.run(force);
  }
  return 0;
}
