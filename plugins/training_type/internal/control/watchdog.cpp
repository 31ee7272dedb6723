#include <levin/core/internal/text.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/training_type/internal/control/watchdog.h>

#include <algorithm>
#include <thread>

namespace levin::internal {
namespace {

using NoticeKind = Notice::Kind;

/// How far apart ranks may throw, for it to count as one error of them all.
constexpr std::chrono::seconds kFailurePatience(5);
constexpr std::chrono::seconds kAnswerPatience(2);
constexpr std::chrono::milliseconds kWatchInterval(500);
/// Long enough to ride out a switch that reconfigures.
constexpr std::chrono::milliseconds kLongestLinkPatience = std::chrono::seconds(30);

std::string explain_stop(const Notice& stop) {
  if (stop.kind == NoticeKind::failing) return str("Rank ", stop.rank, " failed: ", stop.text);
  if (stop.kind == NoticeKind::skipping) return str("Rank ", stop.rank, " ", stop.text);
  if (stop.kind == NoticeKind::gathering) {
    return str("Rank ", stop.rank,
               " is setting up a run that other ranks are not. Every rank must build "
               "the same Trainers and make the same calls, in the same order.");
  }
  return str("Rank ", stop.rank,
             " has exited, while other ranks wait for it. Every rank must make the "
             "same calls of the Trainer and the same exchanges.");
}

}  // namespace

Watchdog::Watchdog(int rank, int world_size, Socket socket, std::chrono::milliseconds timeout,
                   std::function<void(const std::string&)> on_lost)
    : rank_(rank),
      world_size_(world_size),
      timeout_(timeout),
      on_lost_(std::move(on_lost)),
      control_(std::make_unique<ControlPlane>(rank, world_size, std::move(socket),
                                              std::min(timeout, kLongestLinkPatience),
                                              [this](const Notice& notice) { receive(notice); })) {
  control_->start();
  std::thread(&Watchdog::watch_blocking_calls, this).detach();
}

std::string Watchdog::address() const { return control_ ? control_->address() : kLoopbackAddress; }

void Watchdog::begin_exchange() {
  ++exchanges_;
  if (eventful_) check();
}

void Watchdog::keep_waiting(Clock::time_point since) {
  if (eventful_) check();
  if (!control_ || Clock::now() - since < timeout_.load()) return;
  const std::map<int, Notice> answers = ask_all();
  std::vector<int> missing;
  // All answers pass through rank zero, so without its own the others' say nothing.
  for (int rank = 0; rank < (answers.contains(0) ? world_size_ : 1); ++rank) {
    if (!answers.contains(rank) || answers.at(rank).count < exchanges_) missing.push_back(rank);
  }
  time_out(missing);
}

void Watchdog::set_call(std::string_view call) {
  const std::scoped_lock lock(mutex_);
  call_ = call;
}

void Watchdog::refuse_different_calls() {
  std::vector<std::pair<std::string, std::vector<std::string>>> calls;
  for (const auto& [rank, answer] : ask_all()) {
    auto same = std::ranges::find(calls, answer.text, [](const auto& call) { return call.first; });
    if (same == calls.end()) same = calls.insert(same, {answer.text, {}});
    same->second.push_back(std::to_string(rank));
  }
  std::vector<std::string> places;
  places.reserve(calls.size());
  for (const auto& [call, ranks] : calls) {
    const bool one = ranks.size() == 1;
    places.push_back(str(one ? "rank " : "ranks ", list_names(ranks, 8), one ? " is in " : " are in ", call));
  }
  lose_and_throw(
      str("The ranks made different calls: ", join(places, "; "),
          calls.size() == 1 ? ", but with different tensors" : "",
          ". Every rank must make such a call, in the same order and with tensors of one shape and "
          "type, so none may depend on is_global_zero() or on a rank's own data."));
}

std::map<int, Notice> Watchdog::ask_all() {
  control_->post({.kind = NoticeKind::asking, .rank = rank_});
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kAnswerPatience, [&] { return lost_ || std::ssize(answers_) == world_size_; });
  return answers_;
}

void Watchdog::watch_blocking_calls() {
  while (blocked_since_.load() > Clock::now() - timeout_.load()) std::this_thread::sleep_for(kWatchInterval);
  lose(str("Rank ", rank_, " waited ", std::chrono::duration<double>(timeout_.load()).count(),
           " s in vain for NCCL or Gloo to reach the other ranks. Check that the nodes can connect to each "
           "other on any port, choose the interface with NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME, or raise "
           "distributed_timeout."));
}

std::vector<std::string> Watchdog::gather(const std::string& text) {
  return stop_or_throw(NoticeKind::gathering, text);
}

void Watchdog::skip_together(const std::string& complaint) { stop_or_throw(NoticeKind::skipping, complaint); }

void Watchdog::fail_together(const std::string& message) {
  if (!stop(NoticeKind::failing, message, kFailurePatience)) {
    lose(explain_stop({.kind = NoticeKind::failing, .rank = rank_, .text = message}));
  }
}

void Watchdog::leave(int exit_code) {
  if (exit_code != 0) lose(str("Rank ", rank_, " exited with code ", exit_code, "."));
  control_->post({.kind = NoticeKind::leaving, .rank = rank_, .count = exchanges_});
  std::unique_lock lock(mutex_);
  const auto is_over = [&] { return lost_ || std::ssize(left_) == world_size_; };
  // A rank that closed its sockets at once could cut off the end of another's last exchange.
  changed_.wait_for(lock, kAnswerPatience, is_over);
  if (rank_ == 0) changed_.wait(lock, is_over);
}

void Watchdog::lose(const std::string& reason) {
  if (control_ && record_loss(reason))
    control_->post({.kind = NoticeKind::lost, .rank = rank_, .text = reason});
}

void Watchdog::lose_and_throw(const std::string& reason, std::chrono::milliseconds patience) {
  {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, patience, [&] { return lost_.has_value(); });
  }
  lose(reason);
  throw DistributedError(why_lost().value_or(reason));
}

std::optional<std::string> Watchdog::why_lost() const {
  const std::scoped_lock lock(mutex_);
  return lost_;
}

std::optional<std::vector<std::string>> Watchdog::stop(NoticeKind kind, const std::string& text,
                                                       Clock::duration patience) {
  if (!control_) return std::vector{text};
  std::unique_lock lock(mutex_);
  if (lost_) return std::nullopt;
  const uint64_t before = meetings_;
  lock.unlock();
  control_->post({.kind = kind, .rank = rank_, .count = exchanges_, .text = text});
  lock.lock();
  changed_.wait_for(lock, patience, [&] { return lost_ || meetings_ != before; });
  if (meetings_ == before) return std::nullopt;
  return texts_;
}

std::vector<std::string> Watchdog::stop_or_throw(NoticeKind kind, const std::string& text) {
  if (auto texts = stop(kind, text, timeout_.load())) return std::move(*texts);
  std::vector<int> missing;
  {
    const std::scoped_lock lock(mutex_);
    for (int rank = 0; rank < (stopped_.empty() ? 1 : world_size_); ++rank) {
      if (!stopped_.contains(rank)) missing.push_back(rank);
    }
  }
  time_out(missing);
}

void Watchdog::receive(const Notice& notice) {
  if (notice.kind == NoticeKind::lost) {
    record_loss(notice.text);
    return;
  }
  if (notice.kind == NoticeKind::asking) {
    if (has_answered_.exchange(true)) return;
    std::unique_lock lock(mutex_);
    const Notice answer{.kind = NoticeKind::answering, .rank = rank_, .count = exchanges_, .text = call_};
    lock.unlock();
    control_->post(answer);
    return;
  }
  std::optional<std::string> reason;
  {
    const std::scoped_lock lock(mutex_);
    if (notice.kind == NoticeKind::answering) {
      answers_.insert_or_assign(notice.rank, notice);
    } else if (notice.kind != NoticeKind::closed) {
      record_stop(notice);
      reason = find_conflict();
    } else if (!left_.contains(notice.rank)) {
      const auto stopped = stopped_.find(notice.rank);
      const bool explained = stopped != stopped_.end() && stopped->second.kind == NoticeKind::failing;
      reason = explained ? explain_stop(stopped->second)
                         : str("Rank ", notice.rank, " is lost: ", notice.text, ".");
    }
  }
  changed_.notify_all();
  if (reason) lose(*reason);
}

void Watchdog::record_stop(const Notice& notice) {
  eventful_ = true;
  (notice.kind == NoticeKind::leaving ? left_ : stopped_).insert_or_assign(notice.rank, notice);
  if (std::ssize(stopped_) < world_size_ || find_conflict()) return;
  texts_.clear();
  texts_.reserve(stopped_.size());
  for (auto& entry : stopped_) texts_.push_back(std::move(entry.second.text));
  stopped_.clear();
  ++meetings_;
  eventful_ = lost_.has_value();
}

std::optional<std::string> Watchdog::find_conflict() const {
  // Of the ranks that have stopped, one that failed has the most to tell.
  const Notice* culprit = nullptr;
  bool conflict = !stopped_.empty() && !left_.empty();
  for (const auto& entry : stopped_) {
    const Notice& stop = entry.second;
    const Notice& first = stopped_.begin()->second;
    conflict = conflict || stop.count < exchanges_ || stop.count != first.count || stop.kind != first.kind;
    if (culprit == nullptr || stop.kind > culprit->kind) culprit = &stop;
  }
  for (const auto& entry : left_) {
    if (entry.second.count >= exchanges_ && stopped_.empty()) continue;
    conflict = true;
    if (culprit == nullptr || culprit->kind == NoticeKind::gathering) culprit = &entry.second;
  }
  if (!conflict) return std::nullopt;
  const bool made_other_call = culprit->kind == NoticeKind::leaving || culprit->kind == NoticeKind::gathering;
  if (!made_other_call || culprit->count >= exchanges_) return explain_stop(*culprit);
  return str(explain_stop(*culprit), " Rank ", rank_, " is in ", call_, ".");
}

void Watchdog::check() {
  std::unique_lock lock(mutex_);
  const std::optional<std::string> reason = lost_ ? lost_ : find_conflict();
  lock.unlock();
  if (reason) lose_and_throw(*reason);
}

bool Watchdog::record_loss(const std::string& reason) {
  {
    const std::scoped_lock lock(mutex_);
    if (lost_) return false;
    lost_ = reason;
    eventful_ = true;
  }
  on_lost_(reason);
  changed_.notify_all();
  return true;
}

void Watchdog::time_out(const std::vector<int>& missing) {
  const std::string who = missing.empty()       ? "an exchange that all ranks have begun"
                          : missing.size() == 1 ? "rank " + join(missing)
                                                : "ranks " + join(missing);
  lose_and_throw(str("Rank ", rank_, " waited ", std::chrono::duration<double>(timeout_.load()).count(),
                     " s in vain for ", who,
                     ". Check that every rank is running and makes the same calls, "
                     "or raise distributed_timeout."));
}

}  // namespace levin::internal
