#include <levin/callbacks/internal/checkpoint_filename.h>
#include <levin/callbacks/internal/checkpoint_ledger.h>
#include <levin/callbacks/internal/checkpoint_trigger.h>
#include <levin/callbacks/model_checkpoint.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace levin {
namespace {

ModelCheckpointOptions checked_checkpoint_options(ModelCheckpointOptions options) {
  using internal::misconfigured;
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
  return options;
}

std::filesystem::path resolved_checkpoint_path(const std::filesystem::path& path) {
  if (path.empty()) return {};
  std::error_code error;
  std::filesystem::path resolved = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  if (error) resolved = std::filesystem::absolute(path).lexically_normal();
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

template <class Predicate>
bool any_saver(const Context& context, Predicate holds) {
  return std::ranges::any_of(context.callbacks(), [&](const auto& callback) {
    const auto* saver = dynamic_cast<const ModelCheckpoint*>(callback.get());
    return saver != nullptr && holds(*saver);
  });
}

bool keeps_resumable_last(const ModelCheckpoint& saver) {
  return saver.options().save_last && !saver.options().save_weights_only;
}

}  // namespace

struct ModelCheckpoint::Impl {
  using Path = std::filesystem::path;

  explicit Impl(ModelCheckpointOptions given)
      : options(checked_checkpoint_options(std::move(given))),
        filename(options.filename, options.auto_insert_metric_name),
        trigger(options) {}

  // Every rank can tell this by itself.
  bool may_act(const Context& context, const CheckpointPoint& point) const {
    const bool awaits_monitor = !options.monitor.empty() && (ledger.deferred || !ledger.monitor_seen);
    return trigger.is_due_by_count(context, point) || point.fit_ending ||
           trigger.reads_clock(context, point) || (awaits_monitor && (point.validated || point.epoch_ended));
  }

  // Rank zero's part.

  // Empty unless the monitored name has had its chance to be logged, and was not.
  std::string monitor_fault(const Context& context, const CheckpointPoint& point,
                            const Metrics& metrics) const {
    if (options.monitor.empty() || ledger.monitor_seen) return {};
    const bool overdue = (point.validated && options.save_on_train_epoch_end != true) ||
                         (point.epoch_ended && (ledger.has_validated || !context.enable_validation()));
    if (!overdue && !point.fit_ending) return {};
    std::string fault = internal::str(
        "ModelCheckpoint(monitor=\"", options.monitor,
        "\") found no value of that name. Logged so far: ", internal::list_names(metrics.names()),
        ". Log it, or monitor one of those.");
    if (!overdue) {
      rank_zero_warn(fault);
      return {};
    }
    if (!point.epoch_ended) fault += " If it is logged at the epoch's end, set save_on_train_epoch_end.";
    return fault;
  }

  Path unused_path(Context& context, const Metrics& metrics, const Path& replaced) const {
    const std::string name = filename.format(context.current_epoch(), context.global_step(), metrics);
    for (int version = 0;; ++version) {
      const std::string suffix = version > 0 ? internal::str("-v", version) : "";
      Path path = (ledger.folder / (name + suffix + ".ckpt")).lexically_normal();
      if (options.save_last && path == last_path()) continue;
      if (path == replaced || !options.enable_version_counter) return path;
      std::error_code unreadable;
      // A file that is being written in the background is not on the disk yet.
      const auto holds = [&](const ModelCheckpoint& saver) {
        return saver.impl_->ledger.ranks(path) || saver.last_model_path() == path;
      };
      if (!std::filesystem::exists(path, unreadable) && !any_saver(context, holds)) return path;
    }
  }

  // Enters the current weights in the ranking, and returns their file; or nothing if they fall short.
  Path rank_weights(Context& context, const Metrics& metrics) {
    const bool monitored = !options.monitor.empty();
    const double sign = monitored && options.mode == "min" ? -1 : 1;
    double score = monitored ? metrics[options.monitor] : static_cast<double>(context.global_step());
    if (std::isnan(score)) score = -sign * std::numeric_limits<double>::infinity();
    const auto is_beaten = [&](const auto& entry) {
      return !monitored || sign * score > sign * entry.second;
    };

    auto& ranking = ledger.ranking;
    const size_t places = options.save_top_k < 0 ? SIZE_MAX : static_cast<size_t>(options.save_top_k);
    const bool full = ranking.size() >= places;
    if (full && !is_beaten(ranking[places - 1])) return {};

    Path path = unused_path(context, metrics, full ? ranking.back().first : Path());
    std::erase_if(ranking, [&](const auto& entry) { return entry.first == path; });
    ranking.emplace(std::find_if(ranking.begin(), ranking.end(), is_beaten), path, score);
    for (; ranking.size() > places; ranking.pop_back()) {
      if (ranking.back().first != resumed_from) ledger.superseded.push_back(ranking.back().first);
    }
    return path;
  }

  bool writes_last(const Context& context, const CheckpointPoint& point, bool due) const {
    const auto writes_it_whole = [&](const ModelCheckpoint& saver) {
      return keeps_resumable_last(saver) && saver.dirpath() == ledger.folder;
    };
    if (options.save_weights_only && any_saver(context, writes_it_whole)) return false;
    if (options.save_last) return due || point.fit_ending;
    // What a signal interrupts is saved even where nobody keeps a last.ckpt.
    return point.interrupted && !any_saver(context, keeps_resumable_last);
  }

  // Brings the ledger up to date, and returns what all ranks are to do.
  State decide(Context& context, const CheckpointPoint& point) {
    const Metrics metrics = context.callback_metrics();
    const bool score_is_current = options.monitor.empty() || context.is_metric_current(options.monitor);
    ledger.monitor_seen = ledger.monitor_seen || metrics.contains(options.monitor);
    ledger.has_validated = ledger.has_validated || point.validated;
    const bool timed = trigger.reads_clock(context, point) && trigger.interval_has_passed(context);
    const bool due =
        timed || trigger.is_due_by_count(context, point) || (ledger.deferred && score_is_current);
    const std::pair position(context.current_epoch(), context.global_step());

    Path ranked;
    if (due && options.save_top_k != 0 && position != ledger.judged) {
      ledger.deferred = !score_is_current && (ledger.deferred || !trigger.counts_epochs());
      if (score_is_current) {
        ledger.judged = position;
        ranked = rank_weights(context, metrics);
        if (options.verbose) report(context, metrics, ranked);
      }
    }
    // last.ckpt comes second, so that it never names a file that is not there.
    State paths = State::list();
    if (!ranked.empty()) paths.push_back(ranked.string());
    if (writes_last(context, point, due)) {
      ledger.last = last_path();
      paths.push_back(ledger.last.string());
    }
    return State::dict({{"ledger", ledger.to_state(options.monitor)},
                        {"paths", paths},
                        {"next_clock_step", trigger.next_clock_step},
                        {"fault", monitor_fault(context, point, metrics)}});
  }

  void report(const Context& context, const Metrics& metrics, const Path& ranked) const {
    std::string text =
        internal::str("Epoch ", context.current_epoch(), ", step ", context.global_step(), ": ");
    if (!options.monitor.empty())
      text += internal::str(options.monitor, " is ", metrics[options.monitor], ", ");
    rank_zero_info(text + (ranked.empty() ? internal::str("not among the best ", options.save_top_k, ".")
                                          : "saving " + ranked.string()));
  }

  Path last_path() const { return ledger.folder / "last.ckpt"; }

  // Every rank's part.

  void save(Context& context, const State& names) const {
    std::vector<Path> paths;
    paths.reserve(names.size());
    for (const State& name : names.values()) paths.emplace_back(name.as_string());
    if (!paths.empty()) context.save_checkpoints(paths, {.weights_only = options.save_weights_only});
  }

  void prune(Context& context) {
    for (const Path& path : std::exchange(ledger.superseded, {})) context.remove_checkpoint(path);
  }

  const ModelCheckpointOptions options;
  const internal::CheckpointFilename filename;
  internal::CheckpointTrigger trigger;
  internal::CheckpointLedger ledger;
  /// The file that the user chose to resume from. It is never removed.
  Path resumed_from;
  /// As it stood before the latest save, which may yet fail in the background.
  std::optional<internal::CheckpointLedger> ledger_before_save;
};

ModelCheckpoint::ModelCheckpoint(ModelCheckpointOptions options)
    : impl_(std::make_unique<Impl>(std::move(options))) {}

ModelCheckpoint::ModelCheckpoint(const ModelCheckpoint& other)
    : Callback(other), impl_(std::make_unique<Impl>(*other.impl_)) {}

ModelCheckpoint::~ModelCheckpoint() = default;

std::filesystem::path ModelCheckpoint::best_model_path() const { return impl_->ledger.best(); }
std::filesystem::path ModelCheckpoint::last_model_path() const { return impl_->ledger.last; }
const ModelCheckpoint::Ranking& ModelCheckpoint::best_k_models() const { return impl_->ledger.ranking; }
const ModelCheckpointOptions& ModelCheckpoint::options() const { return impl_->options; }

std::filesystem::path ModelCheckpoint::dirpath() const {
  return impl_->ledger.folder.empty() ? options().dirpath : impl_->ledger.folder;
}

std::optional<double> ModelCheckpoint::best_model_score() const {
  if (options().monitor.empty() || best_k_models().empty()) return std::nullopt;
  return best_k_models().front().second;
}

void ModelCheckpoint::on_train_start(Context& context) {
  if (context.fast_dev_run()) return;
  internal::CheckpointLedger& ledger = impl_->ledger;
  if (!context.ckpt_path().empty()) impl_->resumed_from = resolved_checkpoint_path(context.ckpt_path());
  if (context.is_global_zero()) {
    const bool fresh = ledger.folder.empty() && context.ckpt_path().empty();
    const std::filesystem::path& given = options().dirpath;
    const auto folder = resolved_checkpoint_path(given.empty() ? context.log_dir() / "checkpoints" : given);
    ledger.settle_in(folder, impl_->resumed_from);
    if (std::error_code unreadable; fresh && options().save_last && exists(impl_->last_path(), unreadable)) {
      rank_zero_warn(internal::str(impl_->last_path().string(),
                                   " is from an earlier run, and will be replaced. ",
                                   "To continue that run, set ckpt_path to \"last\"."));
    }
  }
  load_state_dict(context.collectives().broadcast_state(state_dict()));
  impl_->prune(context);
  impl_->ledger_before_save.reset();
  impl_->trigger.start(context);
}

void ModelCheckpoint::on_checkpoint_point(Context& context, const CheckpointPoint& point) {
  if (context.fast_dev_run() || !impl_->may_act(context, point)) return;
  const internal::CheckpointLedger before = impl_->ledger;
  State plan;
  if (context.is_global_zero()) plan = impl_->decide(context, point);
  plan = context.collectives().broadcast_state(plan);
  impl_->trigger.next_clock_step = plan["next_clock_step"].as_int();
  load_state_dict(plan["ledger"]);
  try {
    impl_->save(context, plan["paths"]);
  } catch (...) {
    impl_->ledger = before;
    throw;
  }
  if (plan["paths"].size() > 0) impl_->ledger_before_save = before;
  impl_->prune(context);
  if (const std::string& fault = plan["fault"].as_string(); !fault.empty()) internal::misconfigured(fault);
}

// A save that failed in the background has removed nothing, so the files before it are still the best.
void ModelCheckpoint::on_exception(Context& context, const std::exception_ptr& /*error*/) {
  if (!context.saving_failed()) return;
  const auto before = std::exchange(impl_->ledger_before_save, std::nullopt);
  if (before && !impl_->ledger.is_on_disk() && before->is_on_disk()) impl_->ledger = *before;
}

// A file of weights alone has no callbacks' states, but another process finds the best file by this one.
void ModelCheckpoint::on_save_checkpoint(Context& /*context*/, State& checkpoint) {
  if (!options().save_weights_only || checkpoint.contains("optimizer_states")) return;
  State callbacks = checkpoint.contains("callbacks") ? checkpoint["callbacks"] : State::dict();
  callbacks.set(state_key(), state_dict());
  checkpoint.set("callbacks", std::move(callbacks));
}

State ModelCheckpoint::state_dict() const { return impl_->ledger.to_state(options().monitor); }

void ModelCheckpoint::load_state_dict(const State& state) {
  impl_->ledger = internal::CheckpointLedger::from_state(state);
}

// Scores of different names or modes must not meet. How often it saves may change on a resume.
std::string ModelCheckpoint::state_key() const {
  const State monitor = options().monitor.empty() ? State() : State(options().monitor);
  return internal::str("ModelCheckpoint", State::dict({{"monitor", monitor}, {"mode", options().mode}}));
}

void ModelCheckpoint::reset_state() {
  impl_->ledger = {};
  impl_->ledger_before_save.reset();
  impl_->resumed_from.clear();
}

std::shared_ptr<ModelCheckpoint> model_checkpoint(ModelCheckpointOptions options) {
  return std::make_shared<ModelCheckpoint>(std::move(options));
}

}  // namespace levin
