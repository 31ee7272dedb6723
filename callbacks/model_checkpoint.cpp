#include <levin/callbacks/internal/checkpoint_planner.h>
#include <levin/callbacks/internal/divergence.h>
#include <levin/callbacks/model_checkpoint.h>
#include <levin/callbacks/spike_detection.h>
#include <levin/core/internal/scoped_value.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>

#include <algorithm>

namespace levin {
namespace {

std::filesystem::path resolved_checkpoint_path(const std::filesystem::path& path) {
  if (path.empty()) return {};
  std::error_code error;
  std::filesystem::path resolved = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  if (error) resolved = std::filesystem::absolute(path).lexically_normal();
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

bool is_training_spike(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const TrainingSpikeException&) {
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

struct ModelCheckpoint::Impl {
  using Path = std::filesystem::path;
  using ScoredFile = internal::ScoredFile;
  using Planner = internal::CheckpointPlanner;

  explicit Impl(ModelCheckpointOptions given) : planner(std::move(given)), trigger(options()) {}

  const ModelCheckpointOptions& options() const { return planner.options; }
  internal::CheckpointLedger& ledger() { return planner.ledger; }

  static std::vector<const Planner*> all_planners(const Context& context) {
    std::vector<const Planner*> all;
    for (const auto& callback : context.callbacks()) {
      if (const auto* saver = dynamic_cast<const ModelCheckpoint*>(callback.get()))
        all.push_back(&saver->impl_->planner);
    }
    return all;
  }

  // On rank zero alone.
  void settle(const Context& context) {
    const bool fresh = ledger().folder.empty() && context.ckpt_path().empty();
    const Path folder = resolved_checkpoint_path(options().dirpath.empty() ? context.log_dir() / "checkpoints"
                                                                           : options().dirpath);
    const bool has_last = internal::is_on_disk(folder / "last.ckpt");
    // A kill within a run's first save leaves a ranked file, and no last.ckpt to resume from.
    const bool first_save_was_cut = options().save_last && !has_last && ledger().recent_files().exists();
    const bool from_latest =
        context.ckpt_path().empty() || context.ckpt_path().filename() == "last.ckpt" || first_save_was_cut;
    ledger().settle_in(
        folder, {.from = resumed_from, .from_latest = from_latest, .highest_first = planner.highest_first()});
    if (first_save_was_cut) resumed_from.clear();
    std::erase(ledger().notes.superseded, resumed_from);
    if (fresh && options().save_last && has_last) {
      rank_zero_warn(internal::str(planner.last_path().string(),
                                   " is from an earlier run, and will be replaced. ",
                                   "To continue that run, set ckpt_path to \"last\"."));
    }
  }

  internal::CheckpointPlan agree_on_plan(Context& context, const CheckpointPoint& point,
                                         internal::CheckpointTrigger::Due triggered) {
    State plan;
    if (context.is_global_zero())
      plan = planner.decide(context, point, triggered, trigger.counts_epochs(), all_planners(context))
                 .to_state();
    return internal::CheckpointPlan::from_state(context.collectives().broadcast_state(plan));
  }

  bool has_diverged(Context& context) {
    const std::string tensor = divergence.find(context);
    if (!std::exchange(diverged, !tensor.empty()) && diverged) {
      rank_zero_warn(internal::str(
          "The run has diverged: ", tensor, " is not finite at step ", context.global_step(),
          ". While that lasts, ModelCheckpoint neither saves nor removes files in ", ledger().folder.string(),
          ". detect_anomaly=true finds the operation; a lower learning rate or gradient_clip_val may help."));
    }
    return diverged;
  }

  void enter(const Context& context, const ScoredFile& file, internal::CheckpointLedger::Change& change) {
    planner.enter(file, change);
    const bool needs_journal =
        ledger().abridged || std::ranges::any_of(all_planners(context), &Planner::keeps_resumable_last);
    if (context.is_global_zero() && needs_journal && !ledger().write_journal(file)) ledger().abridged = false;
  }

  void save(Context& context, const internal::CheckpointPlan& plan,
            internal::CheckpointLedger::Change change) {
    std::vector<Path> paths;
    if (plan.ranked) {
      paths.push_back(plan.ranked->first);
      enter(context, *plan.ranked, change);
    }
    // last.ckpt comes second, so that it never names a file that is not there.
    if (plan.writes_last) {
      ledger().notes.last = planner.last_path();
      paths.push_back(planner.last_path());
      trigger.note_last_saved();
    }
    planner.supersede_strays();
    std::erase(ledger().notes.superseded, resumed_from);
    unfinished.push_back(change.entered);
    try {
      context.save_checkpoints(paths, {.weights_only = options().save_weights_only});
    } catch (...) {
      ledger().undo(change);
      throw;
    }
    // A file that is not there yet is being written in the background.
    unfinished.assign(internal::is_on_disk(change.entered) ? 0 : 1, change.entered);
    latest_change = std::move(change);
    saved_step = context.global_step();
  }

  void save_after_exception(Context& context) {
    std::vector<Path> paths = {planner.unranked_path(context, all_planners(context))};
    const Path last_before = ledger().notes.last;
    if (planner.writes_last({}, /*due=*/true, all_planners(context)))
      paths.push_back(ledger().notes.last = planner.last_path());
    const internal::ScopedValue checked(checks_in_save, true);
    try {
      context.save_checkpoints(paths, {.weights_only = options().save_weights_only});
    } catch (...) {
      ledger().notes.last = last_before;
      throw;
    }
    rank_zero_info(internal::str("An exception ended the fit at step ", context.global_step(), ". Saved ",
                                 paths.front().string(), paths.size() > 1 ? " and last.ckpt." : "."));
  }

  void settle_failed_saves(const Context& context) {
    // The journal stays if it may be all that knows of a file. A fit that has saved nothing leaves it as it
    // was.
    const bool cut_short = context.saving_failed() && std::ranges::any_of(unfinished, internal::is_on_disk);
    if (context.is_global_zero() && latest_change && planner.keeps_resumable_last() && !cut_short)
      ledger().recent_files().remove();
    // A save that failed in the background has removed nothing, so the files before it are still the best.
    const auto change = std::exchange(latest_change, std::nullopt);
    if (!context.saving_failed() || !change || ledger().is_on_disk()) return;
    internal::CheckpointLedger before = ledger();
    before.undo(*change);
    if (before.is_on_disk()) ledger() = std::move(before);
  }

  void prune(Context& context) {
    for (const Path& path : std::exchange(ledger().notes.superseded, {})) context.remove_checkpoint(path);
  }

  Planner planner;
  internal::CheckpointTrigger trigger;
  internal::DivergenceCheck divergence;
  bool diverged = false;
  /// After an exception the ranks can talk only inside a save, so that is where they check their weights.
  bool checks_in_save = false;
  /// The step of the latest save, or of the start of training. Unset outside a fit that has begun to train.
  std::optional<int64_t> saved_step;
  /// The file that the user chose to resume from. It is never removed.
  Path resumed_from;
  /// The latest save, which may yet fail in the background.
  std::optional<internal::CheckpointLedger::Change> latest_change;
  /// The ranked files of saves that are not known to have got as far as last.ckpt.
  std::vector<Path> unfinished;
};

ModelCheckpoint::ModelCheckpoint(ModelCheckpointOptions options)
    : impl_(std::make_unique<Impl>(std::move(options))) {}

ModelCheckpoint::ModelCheckpoint(const ModelCheckpoint& other)
    : Callback(other), impl_(std::make_unique<Impl>(*other.impl_)) {}

ModelCheckpoint::~ModelCheckpoint() = default;

std::filesystem::path ModelCheckpoint::best_model_path() const { return impl_->ledger().best(); }
std::filesystem::path ModelCheckpoint::last_model_path() const { return impl_->ledger().notes.last; }
const ModelCheckpoint::Ranking& ModelCheckpoint::best_k_models() const { return impl_->ledger().ranking(); }
const ModelCheckpointOptions& ModelCheckpoint::options() const { return impl_->options(); }

std::filesystem::path ModelCheckpoint::dirpath() const { return impl_->planner.folder(); }

std::optional<double> ModelCheckpoint::best_model_score() const {
  if (options().monitor.empty() || best_k_models().empty()) return std::nullopt;
  return best_k_models().front().second;
}

void ModelCheckpoint::on_train_start(Context& context) {
  if (context.fast_dev_run()) return;
  if (!context.ckpt_path().empty()) impl_->resumed_from = resolved_checkpoint_path(context.ckpt_path());
  if (context.is_global_zero()) impl_->settle(context);
  const State shared = context.collectives().broadcast_state(
      State::tuple({ModelCheckpoint::state_dict(), impl_->resumed_from.string()}));
  ModelCheckpoint::load_state_dict(shared[0]);
  impl_->resumed_from = shared[1].as_string();
  impl_->unfinished.clear();
  impl_->prune(context);
  impl_->planner.start();
  impl_->divergence.learn(context.module());
  impl_->diverged = false;
  impl_->trigger.start(context);
  impl_->saved_step = context.global_step();
}

void ModelCheckpoint::on_checkpoint_point(Context& context, const CheckpointPoint& point) {
  if (context.fast_dev_run()) return;
  const internal::CheckpointTrigger::Due triggered = impl_->trigger.look(context, point);
  if (!impl_->planner.may_act(point, triggered)) return;
  internal::CheckpointLedger::Change change{.notes_before = impl_->ledger().notes};
  const internal::CheckpointPlan plan = impl_->agree_on_plan(context, point, triggered);
  impl_->ledger().notes = plan.notes;
  if ((plan.ranked || plan.writes_last) && !impl_->has_diverged(context)) {
    impl_->save(context, plan, std::move(change));
    impl_->prune(context);
  }
  if (!plan.fault.empty()) internal::misconfigured(plan.fault);
}

// Every save has finished by now, and last.ckpt names every file.
void ModelCheckpoint::teardown(Context& context, Stage stage) {
  const internal::CheckpointLedger& ledger = impl_->ledger();
  impl_->latest_change.reset();
  impl_->saved_step.reset();
  if (stage != Stage::fit || context.fast_dev_run() || !context.is_global_zero() || ledger.folder.empty())
    return;
  internal::CheckpointJournal::forget_recent_files(ledger.folder);
}

void ModelCheckpoint::on_exception(Context& context, const std::exception_ptr& error) {
  const std::optional<int64_t> saved_step = std::exchange(impl_->saved_step, std::nullopt);
  impl_->settle_failed_saves(context);
  if (!options().save_on_exception || !saved_step || *saved_step == context.global_step()) return;
  if (is_training_spike(error)) {
    rank_zero_info("ModelCheckpoint saves nothing after a spike, so that a resume goes back to before it.");
    return;
  }
  try {
    impl_->save_after_exception(context);
  } catch (const std::exception& failure) {
    rank_zero_warn("ModelCheckpoint could not save after the exception: " + internal::message_of(failure));
  }
}

void ModelCheckpoint::on_save_checkpoint(Context& context, State& checkpoint) {
  if (impl_->checks_in_save) {
    // An exception drops the gradients that were being accumulated.
    const std::string tensor = impl_->divergence.find(context, /*with_gradients=*/false);
    if (!tensor.empty()) throw CheckpointError(tensor + " is not finite.");
  }
  // A file of weights alone has no callbacks' states, but another process finds the best file by this one.
  if (!options().save_weights_only || checkpoint.contains("optimizer_states")) return;
  State callbacks = checkpoint.contains("callbacks") ? checkpoint["callbacks"] : State::dict();
  callbacks.set(state_key(), state_dict());
  checkpoint.set("callbacks", std::move(callbacks));
}

State ModelCheckpoint::state_dict() const { return impl_->ledger().to_state(options().monitor); }

void ModelCheckpoint::load_state_dict(const State& state) {
  impl_->ledger() = internal::CheckpointLedger::from_state(state);
  impl_->latest_change.reset();
}

// Scores of different names or modes must not meet. How often it saves may change on a resume.
std::string ModelCheckpoint::state_key() const {
  const State monitor = options().monitor.empty() ? State() : State(options().monitor);
  return internal::str("ModelCheckpoint", State::dict({{"monitor", monitor}, {"mode", options().mode}}));
}

void ModelCheckpoint::reset_state() {
  impl_->ledger() = {};
  impl_->divergence = {};
  impl_->latest_change.reset();
  impl_->resumed_from.clear();
}

std::shared_ptr<ModelCheckpoint> model_checkpoint(ModelCheckpointOptions options) {
  return std::make_shared<ModelCheckpoint>(std::move(options));
}

}  // namespace levin
