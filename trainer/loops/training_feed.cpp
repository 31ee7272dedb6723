#include <levin/trainer/loops/batch_limits.h>
#include <levin/trainer/loops/training_feed.h>

namespace levin::internal {

// A rank without a batch cannot stand in for batch statistics, or for a module's own backward calls.
TrainingFeed::TrainingFeed(Run& run)
    : run_(run),
      stops_at_shortest_(run.options.uneven_inputs == "shortest" || run.options.sync_batchnorm ||
                         !run.module.automatic_optimization) {}

void TrainingFeed::load() { loader_ = run_.data().train_dataloader(); }

void TrainingFeed::measure() {
  const std::optional<int64_t> own = loader_->size(run_.shard(Shard::By::samples));
  const RankStatus tally = run_.agree({.fewest_batches = own.value_or(-1), .most_batches = own.value_or(-1)});
  const auto length = tally.fewest_batches < 0 ? std::nullopt : std::optional(agreed(tally));
  const char* option = is_zero(run_.options.overfit_batches) ? "limit_train_batches" : "overfit_batches";
  run_.state.num_training_batches = limited_length(run_.options.limit_train_batches, length, option);
}

void TrainingFeed::open() {
  const Session& session = run_.session;
  taken_ = known_ = session.progress.epoch_batches;
  end_known_ = false;
  stream_ =
      open_pass(*loader_, {.epoch = session.progress.epoch,
                           .first_batch = taken_,
                           .keep_order = !is_zero(run_.options.overfit_batches),
                           .replay = session.resuming,
                           .seed = session.data_seed,
                           .shard = run_.shard(Shard::By::samples),
                           .source_state = session.resuming && taken_ > 0 ? session.stream_state : State()});
}

void TrainingFeed::save_position() {
  if (stream_) run_.session.stream_state = stream_->state_dict();
}

void TrainingFeed::close() {
  save_position();
  stream_.reset();
}

int64_t TrainingFeed::lookahead() const {
  return run_.collectives.world_size() > 1 ? run_.state.accumulate_grad_batches + 1 : 1;
}

int64_t TrainingFeed::batches_ahead() {
  int64_t at_most = lookahead();
  if (const auto& length = run_.state.num_training_batches) at_most = std::min(at_most, *length - taken_);
  return stream_ && at_most > 0 && !end_known_ ? stream_->available(at_most) : 0;
}

void TrainingFeed::learn(const RankStatus& tally) {
  if (end_known_) return;
  known_ = taken_ + agreed(tally);
  end_known_ = agreed(tally) < lookahead();
}

bool TrainingFeed::has_next() {
  if (known_ == taken_ && !end_known_) {
    const auto span = run_.hooks.phase("train_dataloader_next");
    learn(run_.agree({.fewest_batches = batches_ahead(), .most_batches = batches_ahead()}));
  }
  return known_ > taken_;
}

std::optional<Batch> TrainingFeed::next() {
  ++taken_;
  std::optional<Batch> batch;
  {
    const auto span = run_.hooks.phase("train_dataloader_next");
    batch = stream_->next();
  }
  if (!batch) return std::nullopt;
  return run_.prepare_batch(*batch, *stream_);
}

}  // namespace levin::internal
