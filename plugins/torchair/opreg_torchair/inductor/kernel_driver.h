// Loads and launches Ascend kernel binaries, for the C++ wrappers that Inductor generates. Needs C++17.
//
// Everything has internal linkage: each generated library owns its binaries, and unloads them when it goes.
#ifndef OPREG_NPU_KERNEL_DRIVER_H
#define OPREG_NPU_KERNEL_DRIVER_H

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <acl/acl_rt.h>
#include <profiling/prof_api.h>

// The task queue is torch_npu's. Without it every launch is direct.
#if __has_include(<torch_npu/csrc/framework/OpCommand.h>)
#include <torch_npu/csrc/framework/OpCommand.h>
#define OPREG_NPU_HAS_TASK_QUEUE
#endif

namespace {

struct Grid {
  Grid(uint32_t x, uint32_t y, uint32_t z) : grid_x(x), grid_y(y), grid_z(z) {}

  bool is_non_zero() const { return grid_x != 0 && grid_y != 0 && grid_z != 0; }

  // The runtime takes one flat count of blocks.
  uint32_t blocks() const {
    const uint64_t plane = uint64_t{grid_x} * grid_y;
    if (grid_z != 0 && plane > UINT32_MAX / grid_z) {
      throw std::overflow_error("an NPU grid must have fewer than 2^32 blocks");
    }
    return static_cast<uint32_t>(plane * grid_z);
  }

  uint32_t grid_x, grid_y, grid_z;
};

namespace opreg_npu {

constexpr uint32_t kVectorCoreMagic = 0x41415246;
constexpr uint32_t kAiCoreMagic = 0x43554245;

inline void check(int status, const std::string& action) {
  if (status != 0) {
    char code[48];
    std::snprintf(code, sizeof code, "%d (0x%x)", status, static_cast<unsigned>(status));
    throw std::runtime_error(action + " failed with status " + code);
  }
}

inline bool isMode(std::string_view text) { return text == "aiv" || text == "aic" || text == "mix"; }

struct Symbol {
  std::string name;
  uint32_t magic;
};

// A name may carry its mode after a space or its last underscore. Any other ending, as in `add_0`, is its own.
inline Symbol parseSymbol(std::string name, std::string mode, const std::string& path) {
  size_t end = name.find(' ');
  if (const size_t last = name.rfind('_'); end == std::string::npos && last != std::string::npos) {
    const std::string ending = name.substr(last + 1);
    if (isMode(ending) && (mode.empty() || mode == ending)) end = last;
  }
  if (end != std::string::npos) {
    if (mode.empty()) mode = name.substr(end + 1);
    name.resize(end);
  }
  if (!mode.empty() && !isMode(mode)) {
    throw std::invalid_argument("the mode of kernel " + name + " in " + path + " must be aiv, aic or mix, got " + mode);
  }
  return {std::move(name), mode == "aiv" ? kVectorCoreMagic : kAiCoreMagic};
}

inline std::vector<char> readFile(const std::string& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error) throw std::runtime_error("cannot read the kernel binary " + path + ": " + error.message());
  if (size == 0) throw std::runtime_error("the kernel binary " + path + " is empty");
  std::vector<char> bytes(size);
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size))) {
    throw std::runtime_error("cannot read the kernel binary " + path);
  }
  return bytes;
}

// One file, loaded on the current device. The runtime may go on reading the bytes, so they live as long.
class Binary {
 public:
  Binary(const std::string& path, uint32_t magic) : path_(path), bytes_(readFile(path)) {
    aclrtBinaryLoadOption settings[2] = {};
    settings[0].type = ACL_RT_BINARY_LOAD_OPT_LAZY_LOAD;
    settings[0].value.isLazyLoad = 0;
    settings[1].type = ACL_RT_BINARY_LOAD_OPT_MAGIC;
    settings[1].value.magic = magic;
    const aclrtBinaryLoadOptions options{settings, std::size(settings)};
    check(aclrtBinaryLoadFromData(bytes_.data(), bytes_.size(), &options, &handle_), "loading " + path);
  }
  Binary(const Binary&) = delete;
  Binary& operator=(const Binary&) = delete;

  // At exit the runtime may have shut down already, and then there is nothing left to release.
  ~Binary() { static_cast<void>(aclrtBinaryUnLoad(handle_)); }

  aclrtFuncHandle function(const std::string& name) {
    if (const auto known = functions_.find(name); known != functions_.end()) return known->second;
    aclrtFuncHandle found = nullptr;
    check(aclrtBinaryGetFunction(handle_, name.c_str(), &found), "finding kernel " + name + " in " + path_);
    return functions_[name] = found;
  }

 private:
  std::string path_;
  std::vector<char> bytes_;
  aclrtBinHandle handle_ = nullptr;
  std::map<std::string, aclrtFuncHandle> functions_;
};

class Binaries {
 public:
  aclrtFuncHandle function(const std::string& path, const Symbol& symbol) {
    int32_t device = 0;
    check(aclrtGetDevice(&device), "asking for the current device to load " + path);
    const Key key{device, std::filesystem::absolute(path).lexically_normal().string(), symbol.magic};
    const std::lock_guard<std::mutex> lock(mutex_);
    return loaded_.try_emplace(key, path, symbol.magic).first->second.function(symbol.name);
  }

  void clear() {
    const std::lock_guard<std::mutex> lock(mutex_);
    loaded_.clear();
  }

 private:
  using Key = std::tuple<int32_t, std::string, uint32_t>;
  std::mutex mutex_;
  std::map<Key, Binary> loaded_;
};

inline Binaries& binaries() {
  static Binaries all;
  return all;
}

inline bool wantsDirectLaunch() {
  static const bool wanted = [] {
    const char* setting = std::getenv("OPREG_DIRECT_LAUNCH");
    return setting != nullptr && std::string_view(setting) == "1";
  }();
  return wanted;
}

// The first overload wins where torch_npu is new enough to have it.
template <class Command>
auto enqueue(const char* name, const std::function<int()>& launch, int) -> decltype(Command::RunOpApiV2(name, launch)) {
  Command::RunOpApiV2(name, launch);
}

template <class Command>
void enqueue(const char* name, const std::function<int()>& launch, long) {
  Command command;
  command.Name(name).SetCustomHandler(launch).Run();
}

inline std::atomic<uint64_t>& profilerSwitches() {
  static std::atomic<uint64_t> switches{0};
  return switches;
}

}  // namespace opreg_npu

// The kernel `name` from the binary at `path`, on the current device. `folder` replaces the path's own.
inline void* loadKernel(std::string path, const std::string& name, const std::string& mode,
                        uint32_t /*shared_bytes*/, const std::optional<std::string>& folder = std::nullopt) {
  if (folder) path = (std::filesystem::path(*folder) / std::filesystem::path(path).filename()).string();
  return opreg_npu::binaries().function(path, opreg_npu::parseSymbol(name, mode, path));
}

// The older form, in which the name carries the mode.
inline void* loadKernel(std::string path, const std::string& name, uint32_t shared_bytes,
                        const std::optional<std::string>& folder = std::nullopt) {
  return loadKernel(std::move(path), name, std::string(), shared_bytes, folder);
}

// Every kernel from `loadKernel` is invalid afterwards, so none may be queued or running.
inline void unloadKernels() { opreg_npu::binaries().clear(); }

// Queues `launch`, which returns the runtime's status. With OPREG_DIRECT_LAUNCH=1 it runs at once instead,
// so that a failure is thrown where it was caused.
inline void launchKernel(const std::function<int()>& launch, const char* name) {
#ifdef OPREG_NPU_HAS_TASK_QUEUE
  if (!opreg_npu::wantsDirectLaunch()) return opreg_npu::enqueue<at_npu::native::OpCommand>(name, launch, 0);
#endif
  if (const int status = launch()) opreg_npu::check(status, std::string("launching kernel ") + name);
}

// Launches a loaded kernel on a block of packed arguments, which is copied because the queue outlives it.
inline void launchKernel(void* kernel, const Grid& grid, aclrtStream stream, const void* arguments, size_t size,
                         const char* name) {
  if (!grid.is_non_zero()) return;
  const char* first = static_cast<const char*>(arguments);
  launchKernel(
      [kernel, stream, blocks = grid.blocks(), copy = std::vector<char>(first, first + size)]() mutable {
        return aclrtLaunchKernelWithHostArgs(kernel, blocks, stream, nullptr, copy.data(), copy.size(), nullptr, 0);
      },
      name);
}

// The profiler's control callback, for `MsprofRegisterCallback`. Returns 0, or 1 for a malformed command.
inline int32_t ProfCtrlHandle(uint32_t control, void* data, uint32_t size) {
  constexpr uint32_t kSwitchControl = 1, kStart = 1, kStop = 2;
  if (data == nullptr || size == 0) return 1;
  if (control != kSwitchControl) return 0;
  if (size < offsetof(MsprofCommandHandle, type) + sizeof(MsprofCommandHandle::type)) return 1;
  const auto* command = static_cast<const MsprofCommandHandle*>(data);
  if (command->type == kStart) opreg_npu::profilerSwitches() = command->profSwitch;
  if (command->type == kStop) opreg_npu::profilerSwitches() = 0;
  return 0;
}

inline bool profilesTaskTime() { return (opreg_npu::profilerSwitches() & 0x800) != 0; }
inline bool profilesLevel1() { return (opreg_npu::profilerSwitches() & 0x2) != 0; }

}  // namespace

#endif  // OPREG_NPU_KERNEL_DRIVER_H
