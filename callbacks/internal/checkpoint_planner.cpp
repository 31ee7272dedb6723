#include <levin/callbacks/internal/checkpoint_planner.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace levin::internal {
namespace {

ModelCheckpointOptions checked_checkpoint_options(ModelCheckpointOptions options) {
  if (options.mode != "min" && options.mode != "max") {
    misconfigured("ModelCheckpoint(mode=\"", options.mode, "\") must be \"min\" or \"max\".");
  }
  if (options.save_top_k < -1) {
    misconfigured("ModelCheckpoint(save_top_k=", options.save_top_k, ") must be a count, or -1 to keep all.");
  }
  if (options.every_n_epochs.value_or(0) < 0) {
    misconfigured("ModelCheckpoint(every_n_epochs=", *options.every_n_epochs, ") must be at least 0.");
  }
  if (options.every_n_train_steps < 0) {
    misconfigured("ModelCheckpoint(every_n_train_steps=", options.every_n_train_steps,
                  ") must be at least 0.");
  }
  if (options.train_time_interval && options.train_time_interval->seconds() == 0)
    misconfigured("ModelCheckpoint(train_time_interval=0) must be positive.");
  if (options.save_last_interval && options.save_last_interval->seconds() == 0)
    misconfigured("ModelCheckpoint(save_last_interval=0) must be positive, or unset for never.");
  return options;
}

// As in Lightning, "epoch" and "step" are the counters unless they have been logged, and whole numbers.
Metrics with_counters(Metrics logged, const Context& context) {
  const auto add = [&](const char* name, int64_t counter) {
    logged.set(name, logged.contains(name) ? std::trunc(logged[name]) : static_cast<double>(counter));
  };
  add("epoch", context.current_epoch());
  add("step", context.global_step());
  return logged;
}

// A file that is being written in the background is not on the disk yet.
bool is_held_by_any(CheckpointPlanner::All all, const std::filesystem::path& path) {
  return std::ranges::any_of(all, [&](const CheckpointPlanner* planner) {
    return planner->ledger.ranks(path) || planner->ledger.notes.last == path;
  });
}

}  // namespace

bool is_on_disk(const std::filesystem::path& path) {
  std::error_code unreadable;
  return std::filesystem::exists(path, unreadable);
}

State CheckpointPlan::to_state() const {
  return State::dict({{"notes", notes.to_state()},
                      {"ranked", ranked ? State::tuple({ranked->first.string(), ranked->second}) : State()},
                      {"writes_last", writes_last},
                      {"fault", fault}});
}

CheckpointPlan CheckpointPlan::from_state(const State& state) {
  const State& file = state["ranked"];
  return {.notes = CheckpointNotes::from_state(state["notes"]),
          .ranked = file.is_none() ? std::nullopt
                                   : std::optional(ScoredFile(file[0].as_string(), file[1].as_double())),
          .writes_last = state["writes_last"].as_bool(),
          .fault = state["fault"].as_string()};
}

CheckpointPlanner::CheckpointPlanner(ModelCheckpointOptions given)
    : options(checked_checkpoint_options(std::move(given))),
      filename_(options.filename, options.auto_insert_metric_name) {}

bool CheckpointPlanner::may_act(const CheckpointPoint& point, CheckpointTrigger::Due triggered) const {
  const bool awaits_monitor = monitored() && (ledger.notes.deferred || !ledger.notes.monitor_seen);
  return triggered.all || triggered.last || point.fit_ending ||
         (awaits_monitor && (point.validated || point.epoch_ended));
}

CheckpointPlan CheckpointPlanner::decide(const Context& context, const CheckpointPoint& point,
                                         CheckpointTrigger::Due triggered, bool counts_epochs, All all) {
  CheckpointNotes& notes = ledger.notes;
  const Metrics logged = context.callback_metrics();
  const Metrics values = with_counters(logged, context);
  const bool score_is_current =
      !monitored() || (logged.contains(options.monitor) ? context.is_metric_current(options.monitor)
                                                        : values.contains(options.monitor));
  notes.monitor_seen = notes.monitor_seen || values.contains(options.monitor);
  notes.has_validated = notes.has_validated || point.validated;
  const bool due = triggered.all || (notes.deferred && score_is_current);

  std::optional<ScoredFile> ranked;
  if (due && places() > 0 && notes.judged != std::pair(context.current_epoch(), context.global_step())) {
    notes.deferred = !score_is_current && (notes.deferred || !counts_epochs);
    if (score_is_current) ranked = judge(context, values, all);
  }
  return {.notes = notes,
          .ranked = std::move(ranked),
          .writes_last = writes_last(point, due || triggered.last, all),
          .fault = monitor_fault(context, point, logged)};
}

std::optional<ScoredFile> CheckpointPlanner::judge(const Context& context, const Metrics& values, All all) {
  const std::pair position(context.current_epoch(), context.global_step());
  const bool same_weights = std::exchange(ledger.notes.judged, position).second == position.second;
  double score = monitored() ? values[options.monitor] : static_cast<double>(position.second);
  if (std::isnan(score)) score = (highest_first() ? -1 : 1) * std::numeric_limits<double>::infinity();
  // Epochs without a step leave an old value current.
  if (monitored() && same_weights && std::ranges::count(ledger.ranking(), score, &ScoredFile::second) > 0)
    return {};
  const bool placed = !is_full() || beats(score, ledger.ranking()[places() - 1]);
  const std::string path = placed ? unused_path(values, all).string() : "";
  if (options.verbose) {
    rank_zero_info(str("Epoch ", position.first, ", step ", position.second, ": ",
                       monitored() ? str(options.monitor, " is ", values[options.monitor], ", ") : "",
                       placed ? "saving " + path : str("not among the best ", options.save_top_k, ".")));
  }
  return placed ? std::optional(ScoredFile(path, score)) : std::nullopt;
}

bool CheckpointPlanner::writes_last(const CheckpointPoint& point, bool due, All all) const {
  const auto writes_it_whole = [&](const CheckpointPlanner* other) {
    return other->keeps_resumable_last() && other->folder() == ledger.folder;
  };
  if (options.save_weights_only && std::ranges::any_of(all, writes_it_whole)) return false;
  if (options.save_last) return due || point.fit_ending;
  // What a signal interrupts is saved even where nobody keeps a last.ckpt.
  return point.interrupted && std::ranges::none_of(all, &CheckpointPlanner::keeps_resumable_last);
}

// Empty unless the monitored name has had its chance to be logged, and was not.
std::string CheckpointPlanner::monitor_fault(const Context& context, const CheckpointPoint& point,
                                             const Metrics& logged) const {
  if (!monitored() || ledger.notes.monitor_seen) return {};
  const bool overdue = (point.validated && options.save_on_train_epoch_end != true) ||
                       (point.epoch_ended && (ledger.notes.has_validated || !context.enable_validation()));
  if (!overdue && !point.fit_ending) return {};
  std::string fault = str("ModelCheckpoint(monitor=\"", options.monitor,
                          "\") found no value of that name. Logged so far: ", list_names(logged.names()),
                          ". Log it, or monitor one of those.");
  if (!overdue) {
    rank_zero_warn(fault);
    return {};
  }
  if (!point.epoch_ended) fault += " If it is logged at the epoch's end, set save_on_train_epoch_end.";
  return fault;
}

bool CheckpointPlanner::is_free(const Path& path, All all) const {
  if (!options.enable_version_counter || (is_full() && path == ledger.ranking().back().first)) return true;
  if (std::ranges::count(ledger.notes.strays, path, &ScoredFile::first) > 0) return true;
  return !is_on_disk(path) && !is_held_by_any(all, path);
}

std::filesystem::path CheckpointPlanner::versioned_path(const std::string& name, int64_t number) const {
  const std::string suffix = number > 0 ? str("-v", number) : "";
  return (ledger.folder / (name + suffix + ".ckpt")).lexically_normal();
}

std::filesystem::path CheckpointPlanner::unused_path(const Metrics& values, All all) {
  const std::string name = filename_.format(values);
  // Where nothing is pruned, the versions that were taken last time still are.
  if (options.save_top_k >= 0 || name != latest_name_) version_ = 0;
  latest_name_ = name;
  for (;; ++version_) {
    Path path = versioned_path(name, version_);
    if (!(options.save_last && path == last_path()) && is_free(path, all)) return path;
  }
}

std::filesystem::path CheckpointPlanner::unranked_path(const Context& context, All all) const {
  const std::string name = filename_.format(with_counters(context.callback_metrics(), context));
  for (int64_t number = 0;; ++number) {
    Path path = versioned_path(name, number);
    const bool taken = is_held_by_any(all, path) || (options.save_last && path == last_path()) ||
                       (options.enable_version_counter && is_on_disk(path));
    if (!taken) return path;
  }
}

void CheckpointPlanner::enter(const ScoredFile& file, CheckpointLedger::Change& change) {
  ledger.enter(file, [&](const ScoredFile& other) { return beats(file.second, other); }, places(), change);
  ledger.abridged = !is_full() && ledger.ranking().size() > kMostListedFiles;
}

void CheckpointPlanner::supersede_strays() {
  if (!is_full() || ledger.ranking().empty()) return;
  std::erase_if(ledger.notes.strays, [&](const ScoredFile& stray) {
    const bool outranked = !is_better(stray.second, ledger.ranking().back().second);
    if (outranked) ledger.notes.superseded.push_back(stray.first);
    return outranked;
  });
}

}  // namespace levin::internal
