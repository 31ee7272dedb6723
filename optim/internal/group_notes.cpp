#include <levin/optim/internal/group_notes.h>

#include <mutex>

namespace levin::internal {
namespace {

struct AllNotes {
  std::mutex mutex;
  std::map<const torch::optim::Optimizer*, std::weak_ptr<GroupNotes>> by_optimizer;
};

AllNotes& all_notes() {
  static AllNotes all;
  return all;
}

}  // namespace

std::shared_ptr<GroupNotes> GroupNotes::attach(const std::shared_ptr<torch::optim::Optimizer>& optimizer) {
  AllNotes& all = all_notes();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.by_optimizer, [](const auto& entry) { return entry.second.expired(); });
  auto& entry = all.by_optimizer[optimizer.get()];
  std::shared_ptr<GroupNotes> notes = entry.lock();
  if (!notes) {
    notes = std::make_shared<GroupNotes>();
    notes->owner = optimizer;
    entry = notes;
  }
  return notes;
}

std::shared_ptr<GroupNotes> GroupNotes::find(const torch::optim::Optimizer& optimizer) {
  AllNotes& all = all_notes();
  const std::lock_guard lock(all.mutex);
  const auto found = all.by_optimizer.find(&optimizer);
  return found == all.by_optimizer.end() ? nullptr : found->second.lock();
}

}  // namespace levin::internal
