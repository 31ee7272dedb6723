#include <levin/accelerators/internal/device_watch.h>
#include <levin/core/internal/process_rank.h>
#include <levin/trainer/run_main.h>

namespace levin {

int run_main(const std::function<void()>& body) {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    internal::any_rank_info("Error: " + internal::final_message_of(error));
  } catch (...) {
    internal::any_rank_info("Error: the program threw something that is no std::exception.");
  }
  return 1;
}

}  // namespace levin
