// Runs the kernel driver against a runtime that records its calls. Run it in an empty folder.
#include "driver.h"

#include <cstring>
#include <deque>
#include <thread>

#define EXPECT(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::_Exit(1)

namespace runtime {
struct Loaded {
  int32_t device;
  const char* bytes;
  std::string content;
  uint32_t magic, lazy;
  bool unloaded;
};
struct Function {
  Loaded* binary;
  std::string name;
};
struct Launch {
  void* function;
  uint32_t blocks;
  void* stream;
  std::string arguments;
};
// No locks here: the thread sanitizer must find the driver's own enough.
std::deque<Loaded> loaded;
std::deque<Function> functions;
std::vector<Launch> launches;
thread_local int32_t device = 0;

// Made before the driver's table, so it is destroyed after it.
struct AllUnloadedAtExit {
  ~AllUnloadedAtExit() {
    for (const Loaded& binary : loaded) EXPECT(binary.unloaded);
    std::puts("all unloaded");
  }
} at_exit;
}  // namespace runtime

aclError aclrtGetDevice(int32_t* device) { return (*device = runtime::device) < 0 ? 107002 : 0; }

aclError aclrtBinaryLoadFromData(const void* data, size_t size, const aclrtBinaryLoadOptions* options,
                                 aclrtBinHandle* handle) {
  const char* bytes = static_cast<const char*>(data);
  runtime::Loaded binary{runtime::device, bytes, std::string(bytes, size), 0, 1, false};
  if (binary.content == "corrupt") return 507000;
  for (size_t index = 0; index < options->numOpt; ++index) {
    const aclrtBinaryLoadOption& option = options->options[index];
    (option.type == 2 ? binary.magic : binary.lazy) = option.value.magic;
  }
  *handle = &runtime::loaded.emplace_back(binary);
  return 0;
}

aclError aclrtBinaryGetFunction(const aclrtBinHandle handle, const char* name, aclrtFuncHandle* function) {
  if (std::strcmp(name, "absent") == 0) return 107000;
  *function = &runtime::functions.emplace_back(runtime::Function{static_cast<runtime::Loaded*>(handle), name});
  return 0;
}

aclError aclrtBinaryUnLoad(aclrtBinHandle handle) {
  auto* binary = static_cast<runtime::Loaded*>(handle);
  // Reads the driver's buffer, which has to be alive until now.
  EXPECT(!binary->unloaded && binary->content == std::string(binary->bytes, binary->content.size()));
  binary->unloaded = true;
  return 0;
}

aclError aclrtLaunchKernelWithHostArgs(aclrtFuncHandle function, uint32_t blocks, aclrtStream stream,
                                       aclrtLaunchKernelCfg*, void* arguments, size_t size, aclrtPlaceHolderInfo*,
                                       size_t) {
  runtime::launches.push_back({function, blocks, stream, std::string(static_cast<char*>(arguments), size)});
  return 0;
}

constexpr uint32_t kVector = 0x41415246, kOther = 0x43554245;

std::string file(const std::string& name, const std::string& content = "binary") {
  std::ofstream(name) << content;
  return name;
}

const runtime::Function& found(void* handle) { return *static_cast<runtime::Function*>(handle); }

bool is(void* handle, const char* name, uint32_t magic) {
  return found(handle).name == name && found(handle).binary->magic == magic && found(handle).binary->lazy == 0;
}

bool fails(const std::function<void()>& action, const char* text) {
  try {
    action();
  } catch (const std::exception& error) {
    return std::strstr(error.what(), text) != nullptr;
  }
  return false;
}

void namesAndModes() {
  const std::string path = file("names.bin");
  EXPECT(is(loadKernel(path, "add", "aiv", 0), "add", kVector));
  EXPECT(is(loadKernel(path, "add", "aic", 0), "add", kOther));
  EXPECT(is(loadKernel(path, "add_mix", "mix", 0), "add", kOther));
  EXPECT(is(loadKernel(path, "add_aic", "aiv", 0), "add_aic", kVector));
  EXPECT(is(loadKernel(path, "triton_add_0 aiv", 0), "triton_add_0", kVector));
  EXPECT(is(loadKernel(path, "triton_add_0_aiv", 0), "triton_add_0", kVector));
  EXPECT(is(loadKernel(path, "triton_add_0", 0), "triton_add_0", kOther));

  std::filesystem::create_directory("moved");
  file("moved/kernel.bin", "moved");
  EXPECT(found(loadKernel("/gone/kernel.bin", "add", "aiv", 0, "moved")).binary->content == "moved");
  EXPECT(found(loadKernel("/gone/kernel.bin", "add aiv", 0, "moved")).binary->content == "moved");
}

void badInput() {
  const size_t before = runtime::loaded.size();
  EXPECT(fails([] { loadKernel("none.bin", "add", 0); }, "none.bin"));
  EXPECT(fails([] { loadKernel("moved", "add", 0); }, "cannot read the kernel binary moved"));
  EXPECT(fails([] { loadKernel(file("empty.bin", ""), "add", 0); }, "empty.bin is empty"));
  EXPECT(fails([] { loadKernel(file("mode.bin"), "add", "gpu", 0); }, "got gpu"));
  EXPECT(fails([] { loadKernel(file("mode.bin"), "add gpu", 0); }, "got gpu"));
  EXPECT(fails([] { loadKernel(file("bad.bin", "corrupt"), "add", 0); }, "bad.bin failed with status 507000 (0x7bc78)"));
  runtime::device = -1;
  EXPECT(fails([] { loadKernel(file("bad.bin"), "add", 0); }, "current device"));
  runtime::device = 0;
  EXPECT(runtime::loaded.size() == before);
  EXPECT(is(loadKernel("bad.bin", "add", 0), "add", kOther));
  EXPECT(fails([] { loadKernel("bad.bin", "absent", 0); }, "kernel absent in bad.bin"));
}

void oneLoadPerDeviceAndFile() {
  unloadKernels();
  for (const runtime::Loaded& binary : runtime::loaded) EXPECT(binary.unloaded);
  const size_t binaries = runtime::loaded.size(), functions = runtime::functions.size();
  const std::string paths[] = {file("first.bin"), file("second.bin"), "./first.bin"};
  std::vector<std::thread> threads;
  for (int index = 0; index < 16; ++index) {
    threads.emplace_back([&paths, index] {
      runtime::device = index % 2;
      for (int round = 0; round < 60; ++round) {
        void* kernel = loadKernel(paths[round % 3], "kernel_" + std::to_string(round % 5), "aiv", 0);
        EXPECT(found(kernel).binary->device == index % 2);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT(runtime::loaded.size() == binaries + 4 && runtime::functions.size() == functions + 20);
}

void launching(bool direct) {
  EXPECT(Grid(2, 3, 4).blocks() == 24 && !Grid(2, 0, 4).is_non_zero());
  EXPECT(fails([] { Grid(1u << 16, 1u << 16, 1).blocks(); }, "2^32"));
  EXPECT(fails([] { Grid(1u << 31, 1u << 31, 4).blocks(); }, "2^32"));

  void* kernel = loadKernel(file("launch.bin"), "add", 0);
  int stream = 0;
  launchKernel(kernel, Grid(0, 1, 1), &stream, "", 0, "nothing");
  launchKernel(kernel, Grid(2, 3, 4), &stream, std::string(64, 'a').data(), 64, "add");
  if (!direct) {
    EXPECT(runtime::launches.empty() && queued.size() == 1 && queued[0].first == "add");
    EXPECT(queued[0].second() == 0);
  }
  EXPECT(runtime::launches.size() == 1);
  const runtime::Launch launch = runtime::launches[0];
  EXPECT(launch.function == kernel && launch.blocks == 24 && launch.stream == &stream);
  EXPECT(launch.arguments == std::string(64, 'a'));

  const auto failing = [] { launchKernel([] { return 255; }, "add"); };
  if (direct) {
    EXPECT(fails(failing, "launching kernel add failed with status 255 (0xff)") && queued.empty());
  } else {
    failing();
    EXPECT(queued.back().second() == 255);
  }
}

void profiling() {
  MsprofCommandHandle command{};
  const ProfCommandHandle callback = ProfCtrlHandle;
  const auto send = [&](uint32_t control, uint32_t type, uint64_t switches) {
    command.type = type;
    command.profSwitch = switches;
    return callback(control, &command, sizeof command) == 0;
  };
  EXPECT(send(2, 1, 0x802) && !profilesTaskTime());
  EXPECT(send(1, 1, 0x800) && profilesTaskTime() && !profilesLevel1());
  std::thread profiler([&] { EXPECT(send(1, 1, 0x802)); });
  EXPECT(profilesTaskTime());
  profiler.join();
  EXPECT(profilesLevel1());
  EXPECT(send(1, 2, 0x802) && !profilesTaskTime() && !profilesLevel1());
  EXPECT(callback(1, nullptr, 8) == 1 && callback(1, &command, 8) == 1);
}

int main() {
  namesAndModes();
  badInput();
  oneLoadPerDeviceAndFile();
  launching(std::getenv("OPREG_DIRECT_LAUNCH") != nullptr);
  profiling();
}
