#include <levin/core/internal/text.h>
#include <levin/optim/fused_optimizer.h>
#include <levin/optim/internal/algorithms.h>

#include <torch/optim.h>

#include <cmath>

namespace levin::internal {
namespace {

namespace stock = torch::optim;
using Role = Field::Role;

template <class Options>
Fields adam_option_fields(Options& o) {
  return {{"lr", &o.lr()},
          {"betas", &o.betas()},
          {"eps", &o.eps()},
          {"weight_decay", &o.weight_decay()},
          {"amsgrad", &o.amsgrad()}};
}

template <class AdamState>
Fields adam_state_fields(AdamState& s) {
  return {{"step", &s.step()},
          {"exp_avg", &s.exp_avg(), Role::moment},
          {"exp_avg_sq", &s.exp_avg_sq(), Role::moment},
          {"max_exp_avg_sq", &s.max_exp_avg_sq(), Role::moment}};
}

Fields stock_option_fields(GroupOptions& options) {
  if (auto* o = dynamic_cast<stock::AdamWOptions*>(&options)) return adam_option_fields(*o);
  if (auto* o = dynamic_cast<stock::AdamOptions*>(&options)) return adam_option_fields(*o);
  if (auto* o = dynamic_cast<stock::SGDOptions*>(&options)) {
    return {{"lr", &o->lr()},
            {"momentum", &o->momentum()},
            {"dampening", &o->dampening()},
            {"weight_decay", &o->weight_decay()},
            {"nesterov", &o->nesterov()}};
  }
  if (auto* o = dynamic_cast<stock::RMSpropOptions*>(&options)) {
    return {{"lr", &o->lr()},   {"momentum", &o->momentum()}, {"alpha", &o->alpha()},
            {"eps", &o->eps()}, {"centered", &o->centered()}, {"weight_decay", &o->weight_decay()}};
  }
  if (auto* o = dynamic_cast<stock::AdagradOptions*>(&options)) {
    return {{"lr", &o->lr()},
            {"lr_decay", &o->lr_decay()},
            {"eps", &o->eps()},
            {"weight_decay", &o->weight_decay()},
            {"initial_accumulator_value", &o->initial_accumulator_value()}};
  }
  if (auto* o = dynamic_cast<stock::LBFGSOptions*>(&options)) {
    return {{"lr", &o->lr()},
            {"max_iter", &o->max_iter()},
            {"max_eval", &o->max_eval()},
            {"tolerance_grad", &o->tolerance_grad()},
            {"tolerance_change", &o->tolerance_change()},
            {"history_size", &o->history_size()},
            {"line_search_fn", &o->line_search_fn()}};
  }
  return {};
}

template <class Class>
bool is_a(const stock::Optimizer& optimizer) {
  return dynamic_cast<const Class*>(&optimizer) != nullptr;
}

}  // namespace

Algorithm algorithm_of(const stock::Optimizer& optimizer) {
  if (is_a<optim::FusedOptimizer>(optimizer)) {
    const GroupOptions* defaults = &optimizer.defaults();
    if (dynamic_cast<const FusedOptions<stock::SGDOptions>*>(defaults)) return Algorithm::sgd;
    if (dynamic_cast<const FusedOptions<stock::AdamOptions>*>(defaults)) return Algorithm::adam;
    if (dynamic_cast<const FusedOptions<stock::AdamWOptions>*>(defaults)) return Algorithm::adamw;
  }
  if (is_a<stock::SGD>(optimizer)) return Algorithm::sgd;
  if (is_a<stock::Adam>(optimizer)) return Algorithm::adam;
  if (is_a<stock::AdamW>(optimizer)) return Algorithm::adamw;
  if (is_a<stock::Adagrad>(optimizer)) return Algorithm::adagrad;
  if (is_a<stock::RMSprop>(optimizer)) return Algorithm::rmsprop;
  if (is_a<stock::LBFGS>(optimizer)) return Algorithm::lbfgs;
  return Algorithm::unknown;
}

std::string_view name_of(Algorithm algorithm) {
  constexpr std::array names = {"SGD", "Adam", "AdamW", "Adagrad", "RMSprop", "LBFGS", "this optimizer"};
  return names.at(static_cast<size_t>(algorithm));
}

Fields option_fields(GroupOptions& options) {
  Fields fields = stock_option_fields(options);
  if (auto* extra = dynamic_cast<ExtraOptions*>(&options)) {
    fields.push_back({"maximize", &extra->maximize, Role::optional});
    fields.push_back({"name", &extra->name, Role::optional});
    if (dynamic_cast<stock::AdamOptions*>(&options)) {
      fields.push_back({"decoupled_weight_decay", &extra->decoupled_weight_decay, Role::optional});
    }
  }
  return fields;
}

Fields state_fields(ParamState& state) {
  if (auto* s = dynamic_cast<FusedAdamState*>(&state)) {
    return {{"step", &s->step},
            {"exp_avg", &s->exp_avg, Role::moment},
            {"exp_avg_sq", &s->exp_avg_sq, Role::moment},
            {"max_exp_avg_sq", &s->max_exp_avg_sq, Role::moment}};
  }
  if (auto* s = dynamic_cast<stock::AdamParamState*>(&state)) return adam_state_fields(*s);
  if (auto* s = dynamic_cast<stock::AdamWParamState*>(&state)) return adam_state_fields(*s);
  if (auto* s = dynamic_cast<stock::SGDParamState*>(&state)) {
    return {{"momentum_buffer", &s->momentum_buffer(), Role::moment}};
  }
  if (auto* s = dynamic_cast<stock::AdagradParamState*>(&state)) {
    return {{"step", &s->step()}, {"sum", &s->sum(), Role::moment}};
  }
  if (auto* s = dynamic_cast<stock::RMSpropParamState*>(&state)) {
    return {{"step", &s->step()},
            {"square_avg", &s->square_avg(), Role::moment},
            {"momentum_buffer", &s->momentum_buffer(), Role::moment},
            {"grad_avg", &s->grad_avg(), Role::moment}};
  }
  if (auto* s = dynamic_cast<stock::LBFGSParamState*>(&state)) {
    return {{"func_evals", &s->func_evals()},
            {"n_iter", &s->n_iter()},
            {"al", &s->al(), Role::optional},
            {"d", &s->d(), Role::optional},
            {"t", &s->t(), Role::optional},
            {"old_dirs", &s->old_dirs(), Role::optional},
            {"old_stps", &s->old_stps(), Role::optional},
            {"ro", &s->ro(), Role::optional},
            {"H_diag", &s->H_diag(), Role::optional},
            {"prev_flat_grad", &s->prev_flat_grad(), Role::optional},
            {"prev_loss", &s->prev_loss(), Role::optional}};
  }
  return {};
}

State implied_options(Algorithm algorithm) {
  if (algorithm == Algorithm::unknown) return State::dict();
  State options = State::dict({{"maximize", false}});
  if (algorithm == Algorithm::lbfgs) return options;
  options.set("foreach", {});
  options.set("differentiable", false);
  if (algorithm != Algorithm::rmsprop) options.set("fused", {});
  if (algorithm != Algorithm::sgd && algorithm != Algorithm::adagrad) options.set("capturable", false);
  if (algorithm == Algorithm::adam || algorithm == Algorithm::adamw) {
    options.set("decoupled_weight_decay", algorithm == Algorithm::adamw);
  }
  return options;
}

std::optional<std::string> find_bad_option(const Fields& options, bool scheduled) {
  for (const Field& field : options) {
    const auto* number = std::get_if<double*>(&field.variable);
    if (number == nullptr) continue;
    if (!std::isfinite(**number) || (**number < 0 && !(scheduled && field.name == "lr"))) {
      return str(field.name, "=", **number, " is not valid. Give a finite number, 0 or more.");
    }
  }
  if (const auto* betas = find_variable<Betas>(options, "betas")) {
    const auto [first, second] = *betas;
    if (!(first >= 0 && first < 1 && second >= 0 && second < 1)) {
      return str("betas=(", first, ", ", second, ") is not valid. Each must be at least 0 and below 1.");
    }
  }
  if (const bool* nesterov = find_variable<bool>(options, "nesterov"); nesterov && *nesterov && !scheduled) {
    const double momentum = *find_variable<double>(options, "momentum");
    const double dampening = *find_variable<double>(options, "dampening");
    if (momentum == 0 || dampening != 0) {
      return str("nesterov=true needs a momentum above 0 and no dampening, but got momentum=", momentum,
                 " and dampening=", dampening, ".");
    }
  }
  return std::nullopt;
}

std::unique_ptr<ParamState> empty_state(const stock::Optimizer& optimizer) {
  if (is_a<stock::Adam>(optimizer)) return std::make_unique<stock::AdamParamState>();
  if (is_a<stock::AdamW>(optimizer)) return std::make_unique<stock::AdamWParamState>();
  if (is_a<stock::Adagrad>(optimizer)) return std::make_unique<stock::AdagradParamState>();
  if (is_a<stock::RMSprop>(optimizer)) return std::make_unique<stock::RMSpropParamState>();
  if (is_a<stock::LBFGS>(optimizer)) return std::make_unique<stock::LBFGSParamState>();
  if (algorithm_of(optimizer) == Algorithm::sgd) return std::make_unique<stock::SGDParamState>();
  return std::make_unique<FusedAdamState>();
}

double initial_moment(GroupOptions& options) {
  const auto* value = find_variable<double>(option_fields(options), "initial_accumulator_value");
  return value ? *value : 0;
}

void add_missing_state(stock::Optimizer& optimizer) {
  if (!is_a<stock::Adagrad>(optimizer)) return;
  for (auto& group : optimizer.param_groups()) {
    for (const torch::Tensor& parameter : group.params()) {
      auto& state = optimizer.state()[state_key(parameter)];
      if (state) continue;
      auto fresh = std::make_unique<stock::AdagradParamState>();
      fresh->sum(torch::full_like(parameter.detach(), initial_moment(group.options())));
      state = std::move(fresh);
    }
  }
}

}  // namespace levin::internal
