// Passes raw 32-bit floats from standard input through the amplifier, to standard output. The
// argument is the number of samples in a block, as an audio host would choose it.
#include "amp.hpp"

#include <cstdio>
#include <cstdlib>

int main(int argc, char **argv) {
  long block = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (block < AMP_DIM_BLOCK_MIN || block > AMP_DIM_BLOCK_MAX) {
    std::fprintf(stderr, "usage: amp BLOCK, where BLOCK is from %d to %d\n", AMP_DIM_BLOCK_MIN,
                 AMP_DIM_BLOCK_MAX);
    return 2;
  }

  // The object owns every layer's history, which starts as silence.
  amp_model amp;
  while (size_t count = std::fread(amp.arg_x_data(), sizeof(float), block, stdin)) {
    amp.set_dim_block(int64_t(count));
    if (!amp.run()) {
      std::fprintf(stderr, "%s\n", amp.error_msg());
      return 1;
    }
    std::fwrite(amp.result_y_data(), sizeof(float), count, stdout);
  }
}
