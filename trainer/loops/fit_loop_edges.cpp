#include <levin/core/internal/seeds.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/plugins/environments/cluster_environment.h>
#include <levin/trainer/internal/checkpoint_contents.h>
#include <levin/trainer/internal/first_error.h>
#include <levin/trainer/loops/batch_limits.h>
#include <levin/trainer/loops/fit_limits.h>
#include <levin/trainer/loops/fit_loop.h>
#include <levin/trainer/loops/schedules.h>

#include <csignal>

namespace levin::internal {

FitLoop::FitLoop(Run& run)
    : run_(run),
      progress_(run.session.progress),
      state_(run.state),
      book_(run.session.log_book),
      hooks_(run.hooks),
      feed_(run),
      validation_(run) {}

FitLoop::~FitLoop() {
  run_.before_checkpoint = nullptr;
  *state_.should_stop = false;
  if (stop_) return;
  // After an exception, the gradients of an open window are not to be trusted, and the data has moved
  // past the batch that failed. A checkpoint saved now finds its place in the data by replay.
  progress_.window_batches = 0;
  FirstError().attempt([this] { save_position(); });
  run_.session.stream_state = {};
}

void FitLoop::prepare() {
  choose_limits(run_);
  load_data();
  feed_.measure();
  run_.set_up();
  if (run_.options.reload_dataloaders_every_n_epochs > 0 && progress_.epoch != loaded_epoch_) load_data();
  check_schedules(run_);
  optimization_.emplace(run_, [this] {
    RankStatus with_data = vote();
    with_data.fewest_batches = with_data.most_batches = feed_.batches_ahead();
    return with_data;
  });

  // Rank zero draws what one process would. The others need streams of their own, or all ranks would
  // drop out the same units.
  if (const int rank = run_.collectives.global_rank(); rank > 0) {
    if (run_.session.random_state.is_none()) {
      run_.generators->seed(mix_seed({run_.session.data_seed, static_cast<uint64_t>(rank),
                                      static_cast<uint64_t>(progress_.global_step)}));
    } else {
      run_.generators->load_state_dict(run_.session.random_state);
    }
  }
  run_.before_checkpoint = [this] { save_position(); };
  if (run_.options.handle_signals) signals_.emplace();
}

void FitLoop::load_data() {
  feed_.load();
  validation_.load();
  state_.enable_validation = validation_.has_loaders();
  loaded_epoch_ = progress_.epoch;
}

void FitLoop::take_up_random_state() {
  const Session& session = run_.session;
  if (session.resuming && !session.random_state.is_none())
    run_.generators->load_state_dict(session.random_state);
}

// Brings into the session what a checkpoint needs of the generators and the data.
void FitLoop::save_position() {
  if (run_.session.resuming) return;
  // Inside a validation the generators are forked, and training will go on from before it.
  run_.session.random_state = validation_.random_state_before().value_or(run_.generators->state_dict());
  run_.session.data_module_state = run_.data().state_dict();
  feed_.save_position();
}

void FitLoop::conclude() {
  save_position();
  // What follows the fit in `main` must again draw the same numbers on every rank.
  if (run_.collectives.world_size() > 1) {
    run_.generators->load_state_dict(
        run_.collectives.broadcast_state(State::dict({{"cpu", run_.generators->state_dict()["cpu"]}})));
  }
  // A signal that came after the last step is still the caller's to know.
  agree();
  if (agreed_.signal != 0) {
    stop_ = StopReason::signal;
    wait_for_checkpoints(run_);
    const char* name = agreed_.signal == SIGINT    ? "SIGINT"
                       : agreed_.signal == SIGTERM ? "SIGTERM"
                                                   : "SIGUSR1";
    rank_zero_info(str("Stopped by ", name, " at step ", progress_.global_step, "."));
    if (agreed_.signal == SIGUSR1 && !limit_reached(run_) && run_.collectives.is_global_zero()) requeue();
  } else if (stop_ == StopReason::requested && run_.agree({.stop = time_is_up(run_)}).stop) {
    stop_ = StopReason::limit_reached;
  }
  if (progress_.global_step == 0 && progress_.total_batches > 0 && !run_.module.automatic_optimization) {
    rank_zero_warn(
        "No optimizer was stepped through optimizers(), so global_step stayed 0 and no step value was "
        "logged.");
  }
}

// Without a checkpoint, each new run would start over and be requeued in its turn.
void FitLoop::requeue() {
  if (run_.session.saved_batches == progress_.total_batches) {
    run_.rig.plan.placement.cluster_environment->requeue();
  } else {
    rank_zero_warn(
        "The job is not requeued, since no callback saved a checkpoint that it could resume from.");
  }
}

RankStatus FitLoop::vote() {
  return {.signal = signal(), .stop = *state_.should_stop, .sync_values = book_.has_values_to_sync()};
}

void FitLoop::agree() { heed(run_.agree(vote())); }

void FitLoop::heed(const RankStatus& tally) {
  agreed_.signal = std::max(agreed_.signal, tally.signal);
  agreed_.sync_values |= tally.sync_values;
  agreed_.stop |= tally.stop;
  if (agreed_.stop) *state_.should_stop = true;
}

void FitLoop::decide_stop() {
  if (agreed_.signal != 0) {
    stop_ = StopReason::signal;
  } else if ((limit_reached(run_) && !progress_.validation_due) ||
             is_zero(run_.options.limit_train_batches)) {
    stop_ = StopReason::limit_reached;
  } else if (agreed_.stop && may_stop_early(run_)) {
    stop_ = StopReason::requested;
  }
}

}  // namespace levin::internal
