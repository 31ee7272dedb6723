// The schedulers that users put together, from a function or from other schedulers.
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/optim/schedule.h>

#include <algorithm>

namespace levin::optim {
namespace {

class LambdaLR final : public Schedule {
 public:
  LambdaLR(const OptimizerPtr& optimizer, LambdaLROptions options)
      : Schedule("lambda_lr", optimizer), functions_(std::move(options.lr_lambdas)) {
    if (functions_.empty()) functions_.assign(group_count(), options.lr_lambda);
    require(functions_.size() == group_count(), "lr_lambdas", internal::str(functions_.size(), " functions"),
            internal::str("Give one for each of the ", group_count(), " parameter groups."));
    for (const auto& function : functions_) {
      require(function != nullptr, "lr_lambda", "null", "Give a function from the step count to a factor.");
    }
  }

  State state_dict() const override {
    State state = Schedule::state_dict();
    state.set("lr_lambdas", State::list(std::vector<State>(base_lrs_.size())));
    return state;
  }

 private:
  Fields own_fields() override { return {{"lr_lambdas", &function_states_}}; }
  double rate(size_t group, double /*current*/) override {
    return base_lrs_[group] * functions_[group < functions_.size() ? group : 0](last_epoch_);
  }

  std::vector<std::function<double(int64_t)>> functions_;
  /// Python keeps the attributes of callable objects here. They mean nothing to C++ functions.
  State function_states_;
};

class SequentialLR final : public Scheduler {
 public:
  SequentialLR(const OptimizerPtr& optimizer, SequentialLROptions options)
      : Scheduler("sequential_lr", optimizer), milestones_(std::move(options.milestones)) {
    for (const SchedulerPtr& stage : options.schedulers) {
      const std::string option = internal::str(name_, ": schedulers[", stages_.size(), "]");
      if (!stage || stage->needs_metric()) {
        internal::misconfigured(option,
                                " is null or a plateau. Give a scheduler that follows the step count.");
      }
      if (stage->optimizer() != optimizer || std::ranges::count(stages_, stage) > 0) {
        internal::misconfigured(option, " belongs to another optimizer, or is listed twice. ",
                                "Make each one anew, with the same optimizer.");
      }
      if (!std::dynamic_pointer_cast<Scheduler>(stage)) {
        rank_zero_warn(option +
                       " is a plain LRScheduler, so its turn begins at the optimizer's initial rates. "
                       "If its constructor reads or sets rates, derive it from optim::Schedule.");
      }
      stages_.push_back(stage);
    }
    require(!stages_.empty(), "schedulers", "[]", "Give one or more.");
    check();
    for (size_t g = 0; g < group_count(); ++g) notes(g).try_emplace("initial_lr", group_options(g).get_lr());
    rewind();
    restart(true);
  }

  void rewind() final {
    last_epoch_ = -1;
    for (const SchedulerPtr& stage : stages_) {
      if (auto* scheduler = dynamic_cast<Scheduler*>(stage.get())) scheduler->rewind();
    }
  }

  void restart(bool is_first) final {
    last_epoch_ = 0;
    start_stage(is_first);
    last_lr_ = current_rates();
  }

  void step() override {
    ++last_epoch_;
    const size_t stage = current_stage();
    const bool starts = stage > 0 && milestones_[stage - 1] == last_epoch_;
    starts ? start_stage(false) : stages_[stage]->step();
    last_lr_ = current_rates();
  }

  State state_dict() const override {
    State state = Scheduler::state_dict();
    State stages = State::list();
    for (const auto& stage : stages_) stages.push_back(stage->state_dict());
    state.set("_schedulers", std::move(stages));
    return state;
  }

  void load_state_dict(const State& state) override {
    const State* stages = state.find("_schedulers");
    if (stages == nullptr || stages->size() != stages_.size()) {
      throw CheckpointError(internal::str("The saved state is not that of a ", name_, " of ", stages_.size(),
                                          " schedulers. Configure what the run was saved with."));
    }
    const State before = state_dict();
    try {
      load_all(state);
    } catch (const CheckpointError&) {
      load_all(before);
      throw;
    }
  }

 private:
  void start_stage(bool is_first) {
    auto* stage = dynamic_cast<Scheduler*>(stages_[current_stage()].get());
    stage ? stage->restart(is_first) : Scheduler::restart(is_first);
  }
  void load_all(const State& state) {
    Scheduler::load_state_dict(state);
    for (size_t i = 0; i < stages_.size(); ++i) stages_[i]->load_state_dict(state["_schedulers"][i]);
  }
  size_t current_stage() const {
    return static_cast<size_t>(std::ranges::upper_bound(milestones_, last_epoch_) - milestones_.begin());
  }
  Fields fields() override {
    return {{"_milestones", &milestones_},
            {"last_epoch", &last_epoch_},
            {"_last_lr", &last_lr_, Field::Role::optional}};
  }
  void check() const final {
    require(milestones_.size() + 1 == stages_.size() && std::ranges::is_sorted(milestones_), "milestones",
            State(milestones_),
            internal::str("Give ", stages_.size() - 1, " in rising order, one between each two schedulers."));
  }

  std::vector<int64_t> milestones_;
  std::vector<SchedulerPtr> stages_;
  std::vector<double> last_lr_;
  int64_t last_epoch_ = 0;
};

}  // namespace

SchedulerPtr lambda_lr(OptimizerPtr optimizer, LambdaLROptions options) {
  return make_schedule<LambdaLR>(optimizer, std::move(options));
}

SchedulerPtr sequential_lr(OptimizerPtr optimizer, SequentialLROptions options) {
  return std::make_shared<SequentialLR>(optimizer, std::move(options));
}

}  // namespace levin::optim
