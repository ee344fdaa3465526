// Stands in for torch_npu's task queue: tasks wait here until the test runs them.
#include <functional>
#include <string>
#include <utility>
#include <vector>

inline std::vector<std::pair<std::string, std::function<int()>>> queued;

namespace at_npu::native {
struct OpCommand {
#ifdef OLDER_TORCH_NPU
  OpCommand& Name(const std::string& text) { return name = text, *this; }
  OpCommand& SetCustomHandler(std::function<int()> task) { return handler = task, *this; }
  void Run() { queued.emplace_back(name, handler); }
  std::string name;
  std::function<int()> handler;
#else
  static void RunOpApiV2(const std::string& name, const std::function<int()>& task, bool = false) {
    queued.emplace_back(name, task);
  }
#endif
};
}  // namespace at_npu::native
