# cmake -S examples/cmake -B build/example -DCMAKE_PREFIX_PATH=$PWD/build
# cmake --build build/example && build/example/read_digit < examples/demo/digit.txt
cmake_minimum_required(VERSION 3.20)
project(ReadDigit CXX)

# The compiler belongs to this machine, even in a cross build.
find_package(Tencast REQUIRED NO_CMAKE_FIND_ROOT_PATH)
tencast_add_model(digits MODEL ../demo/digits.onnx EMBED_WEIGHTS)

add_executable(read_digit main.cpp)
target_link_libraries(read_digit PRIVATE digits)
