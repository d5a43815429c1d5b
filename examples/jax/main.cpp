// Finds the angles at which an arm reaches a goal, by descending a gradient that JAX derived.
#include "reach.hpp"

#include <cstdlib>
#include <iostream>

int main(int argc, char **argv) {
  if (argc != 3) {
    std::cerr << "usage: reach X Y\n";
    return 2;
  }
  reach_model arm;
  for (int i = 0; i < 2; ++i) {
    arm.arg_goal(i) = std::strtof(argv[1 + i], nullptr);
    arm.arg_angles(i) = 1;
  }
  for (int step = 0; step < 500; ++step) {
    if (!arm.run()) {
      std::cerr << "error: " << arm.error_msg() << '\n';
      return 1;
    }
    for (int i = 0; i < 2; ++i)
      arm.arg_angles(i) -= 0.1F * arm.result_result_gradient(i);
  }
  std::cout << "angles " << arm.arg_angles(0) << ' ' << arm.arg_angles(1) << " miss "
            << *arm.result_result_miss_data() << '\n';
}
