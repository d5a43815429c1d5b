// Compiling, linking and loading.
#include "Compiled.h"

#include "llvm/ADT/StringExtras.h"

#include <gtest/gtest.h>

#include <dlfcn.h>
#include <future>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace tencast::test {
namespace {

std::string writeConstantFunction(int value) {
  return llvm::formatv("llvm.func @f() -> i32 {{ %c = arith.constant {0} : i32 \n"
                       "llvm.return %c : i32 }",
                       value);
}

bool contains(llvm::StringRef text, llvm::StringRef part) { return text.contains(part); }

TEST(Backend, RunsLoopsVectorsAndGlobals) {
  Compiled code(R"(
    llvm.mlir.global internal constant @scale(3 : i64) : i64
    llvm.func @f(%count: i64) -> i64 {
      %zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      %address = llvm.mlir.addressof @scale : !llvm.ptr
      %scale = llvm.load %address : !llvm.ptr -> i64
      %step = vector.step : vector<4xindex>
      %lanes = arith.index_cast %step : vector<4xindex> to vector<4xi64>
      %sums = scf.for %i = %zero to %count step %one iter_args(%sum = %lanes) -> vector<4xi64> : i64 {
        %single = vector.broadcast %i : i64 to vector<1xi64>
        %wide = vector.broadcast %single : vector<1xi64> to vector<4xi64>
        %next = arith.addi %sum, %wide : vector<4xi64>
        scf.yield %next : vector<4xi64>
      }
      %swapped = vector.shuffle %sums, %lanes [3, 2, 1, 4] : vector<4xi64>, vector<4xi64>
      %first = vector.extract %sums[0] : i64 from vector<4xi64>
      %whole = vector.insert %first, %swapped[3] : i64 into vector<4xi64>
      %total = vector.reduction <add>, %whole : vector<4xi64> into i64
      %result = arith.ceildivsi %total, %scale : i64
      llvm.return %result : i64
    })");
  EXPECT_EQ(code.get<int64_t(int64_t)>("f")(5), 16); // (4 * 10 + 6) / 3, rounded up.
  EXPECT_THROW(code.get<void()>("g"), std::runtime_error);
}

/// A loop that keeps `rows` by `columns` vectors of sums, as a matrix product does.
std::string writeRegisterTile(int rows, int columns, int lanes) {
  std::string type = llvm::formatv("vector<{0}xf32>", lanes);
  std::string body;
  std::string stores;
  std::vector<std::string> arguments;
  std::vector<std::string> sums;
  auto address = [](const std::string &name, const char *base, int offset) {
    return llvm::formatv("%{0} = llvm.getelementptr %{1}[{2}] : (!llvm.ptr) -> !llvm.ptr, f32\n",
                         name, base, offset)
        .str();
  };
  for (int j = 0; j < columns; ++j)
    body += address("pb" + std::to_string(j), "bk", j * lanes) +
            llvm::formatv("%b{0} = llvm.load %pb{0} : !llvm.ptr -> {1}\n", j, type).str();
  for (int i = 0; i < rows; ++i) {
    body += address("pa" + std::to_string(i), "ak", i) +
            llvm::formatv("%e{0} = llvm.load %pa{0} : !llvm.ptr -> f32\n"
                          "%a{0} = vector.broadcast %e{0} : f32 to {1}\n",
                          i, type)
                .str();
    for (int j = 0; j < columns; ++j) {
      int n = (i * columns) + j;
      body += llvm::formatv("%n{0} = vector.fma %a{1}, %b{2}, %s{0} : {3}\n", n, i, j, type);
      stores += address("pc" + std::to_string(n), "c", n * lanes) +
                llvm::formatv("llvm.store %r#{0}, %pc{0} : {1}, !llvm.ptr\n", n, type).str();
      arguments.push_back(llvm::formatv("%s{0} = %empty", n));
      sums.push_back(llvm::formatv("%n{0}", n));
    }
  }
  return llvm::formatv(R"(
    llvm.func @f(%a: !llvm.ptr, %b: !llvm.ptr, %c: !llvm.ptr, %depth: i64) {{
      %zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      %empty = arith.constant dense<0.0> : {0}
      %r:{1} = scf.for %k = %zero to %depth step %one iter_args({2}) -> ({3}) : i64 {{
        %ak = llvm.getelementptr %a[%k] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.array<16 x f32>
        %bk = llvm.getelementptr %b[%k] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.array<64 x f32>
        {4}
        scf.yield {5} : {3}
      }
      {6}
      llvm.return
    })",
                       type, sums.size(), llvm::join(arguments, ", "),
                       llvm::join(std::vector(sums.size(), type), ", "), body,
                       llvm::join(sums, ", "), stores);
}

TEST(Backend, RegisterTilesDoNotSpill) {
  for (auto [cpu, rows, columns] : {std::tuple("skylake-avx512", 6, 4), std::tuple("znver4", 6, 4),
                                    std::tuple("haswell", 6, 2), std::tuple("cortex-a76", 4, 4)}) {
    Target target = orThrow(Target::get("", cpu));
    auto getStackSize = [&](int tileRows, int tileColumns) {
      std::string text = writeRegisterTile(tileRows, tileColumns, target.vectorBytes / 4);
      return orThrow(compileText(text, target)).stackSize;
    };
    EXPECT_EQ(getStackSize(rows, columns), getStackSize(1, 1)) << cpu;
    EXPECT_GT(getStackSize(4 * rows, columns), getStackSize(1, 1)) << cpu;
  }
}

TEST(Backend, StackSizeFollowsTheDeepestChainOfCalls) {
  constexpr llvm::StringLiteral frame = R"(
    %size = arith.constant 100000 : i64
    %frame = llvm.alloca %size x i8 : (i64) -> !llvm.ptr
    llvm.store volatile %frame, %out : !llvm.ptr, !llvm.ptr
  )";
  std::string text = llvm::formatv(R"(
    llvm.func @sibling(%out: !llvm.ptr) {{ {0} llvm.return }
    llvm.func @task(%out: !llvm.ptr) {{ {0} llvm.return }
    llvm.func @dispatch(%callee: !llvm.ptr, %out: !llvm.ptr) {{
      {0}
      llvm.call %callee(%out) : !llvm.ptr, (!llvm.ptr) -> ()
      llvm.return
    }
    llvm.func @entry(%out: !llvm.ptr) {{
      {0}
      %task = llvm.mlir.addressof @task : !llvm.ptr
      llvm.call @dispatch(%task, %out) : (!llvm.ptr, !llvm.ptr) -> ()
      llvm.call @sibling(%out) : (!llvm.ptr) -> ()
      llvm.return
    })",
                                   frame);
  int64_t size = orThrow(compileText(text, Target::getHost())).stackSize;
  EXPECT_GT(size, 300'000);
  EXPECT_LT(size, 310'000);
}

TEST(Backend, RejectsForeignSymbols) {
  constexpr llvm::StringLiteral text = R"(
    llvm.func @rand() -> i32
    llvm.func @f() -> i32 {
      %r = llvm.call @rand() : () -> i32
      llvm.return %r : i32
    })";
  EXPECT_PRED2(contains, getMessage(compileText(text, Target::getHost())), "would call rand");
}

TEST(Backend, CallsMemcpy) {
  Compiled code(R"(
    llvm.func @f(%to: !llvm.ptr, %from: !llvm.ptr, %size: i64) {
      "llvm.intr.memcpy"(%to, %from, %size) <{isVolatile = false}> : (!llvm.ptr, !llvm.ptr, i64) -> ()
      llvm.return
    })");
  std::string text = "......";
  code.get<void(char *, const char *, int64_t)>("f")(text.data(), "copy", 4);
  EXPECT_EQ(text, "copy..");
}

TEST(Backend, ObjectsForEveryArchitectureLink) {
  for (const char *triple :
       {"x86_64-linux-gnu", "aarch64-linux-gnu", "riscv64-linux-gnu", "armv7-linux-gnueabihf"}) {
    std::string object =
        orThrow(compileText(writeRegisterTile(2, 2, 1), orThrow(Target::get(triple, "")))).bytes;
    EXPECT_PRED2(contains, object, ".note.GNU-stack") << triple;
    EXPECT_EQ(getMessage(object::linkSharedLibrary(object)), "") << triple;
  }
}

TEST(Backend, SurvivesAFatalErrorInLLVM) {
  constexpr llvm::StringLiteral text = R"(
    llvm.func @f(%x: i32) -> i32 {
      %r = llvm.call_intrinsic "llvm.x86.sse42.crc32.32.32"(%x, %x) : (i32, i32) -> i32
      llvm.return %r : i32
    })";
  EXPECT_PRED2(contains, getMessage(compileText(text, orThrow(Target::get("", "x86-64")))),
               "LLVM failed");
  EXPECT_EQ(Compiled(writeConstantFunction(7)).get<int()>("f")(), 7);
}

TEST(Backend, TruncatedFilesAreErrors) {
  std::string object = orThrow(compileText(writeConstantFunction(1), Target::getHost())).bytes;
  std::string library = orThrow(object::linkSharedLibrary(object));
  for (size_t size = 0; size < object.size(); size += 7)
    EXPECT_NE(getMessage(object::linkSharedLibrary(object.substr(0, size))), "") << size;
  for (size_t size = 0; size < library.size(); size += 7)
    EXPECT_NE(getMessage(object::SharedLibrary::load(library.substr(0, size))), "") << size;
  EXPECT_NE(getMessage(object::linkSharedLibrary(library)), "");
}

TEST(Backend, ThreadsCompileAndLoadAtOnce) {
  std::vector<std::future<void>> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread)
    threads.push_back(std::async(std::launch::async, [thread] {
      for (int value = 10 * thread; value < 10 * (thread + 1); ++value)
        EXPECT_EQ(Compiled(writeConstantFunction(value)).get<int()>("f")(), value);
    }));
  for (std::future<void> &thread : threads)
    thread.get();
}

TEST(Backend, AProcessForkedDuringACompilationCompiles) {
  std::string text = writeRegisterTile(6, 4, 4);
  orThrow(compileText(text, Target::getHost()));
  std::jthread compiler([&](const std::stop_token &stop) {
    while (!stop.stop_requested())
      orThrow(compileText(text, Target::getHost()));
  });
  for (int value = 1; value < 10; ++value) {
    pid_t child = fork();
    if (child == 0) {
      alarm(60); // A deadlock must fail the test, not hang it.
      _exit(Compiled(writeConstantFunction(value)).get<int()>("f")());
    }
    int status = 0;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    ASSERT_EQ(WEXITSTATUS(status), value);
  }
}

TEST(Backend, ALibraryLoadedFromTheSameDescriptorIsNotMistakenForOurs) {
  std::string other = orThrow(object::linkSharedLibrary(
      orThrow(compileText(writeConstantFunction(1), Target::getHost())).bytes));
  int descriptor = memfd_create("other", 0);
  ASSERT_EQ(write(descriptor, other.data(), other.size()), ssize_t(other.size()));
  void *handle =
      dlopen(llvm::formatv("/proc/{0}/fd/{1}", getpid(), descriptor).str().c_str(), RTLD_NOW);
  close(descriptor);
  ASSERT_NE(handle, nullptr);
  EXPECT_EQ(Compiled(writeConstantFunction(2)).get<int()>("f")(), 2);
  dlclose(handle);
}

} // namespace
} // namespace tencast::test
