#include <levin/core/internal/text.h>
#include <levin/parsing/internal/scalars.h>
#include <levin/trainer/internal/options/program_options.h>
#include <levin/trainer/internal/options/values.h>

#include <cxxopts.hpp>

#include <algorithm>

namespace levin::internal {
namespace {

std::string dashed(const ProgramFlag& flag) { return (flag.key().size() == 1 ? "-" : "--") + flag.key(); }

void append_value(const Setting& setting, const State& value, std::vector<std::string>& words) {
  const ProgramFlag& flag = *setting.flag;
  const auto on = value.is_string() ? parse_bool(value.as_string()) : std::nullopt;
  if (!value.is_string() || (flag.is_boolean && !on)) {
    refuse_setting(setting, str(flag.key(), "=", excerpt(shown_value(value)), " is not valid. Give ",
                                flag.is_boolean ? "true or false." : "a single value."));
  }
  if (flag.takes_value) {
    words.insert(words.end(), {dashed(flag), value.as_string()});
  } else if (flag.key().size() > 1) {
    words.push_back(dashed(flag) + "=" + (flag.is_boolean ? shown_value(*on) : value.as_string()));
  } else if (on.value_or(true)) {
    words.push_back(dashed(flag));
  }
}

// Writes a setting as the arguments that cxxopts reads.
void append_setting(const Setting& setting, std::vector<std::string>& words) {
  const State& value = setting.value;
  if (value.is_sequence() && setting.origin.empty()) {
    words.push_back(dashed(*setting.flag));
  } else if (value.is_sequence() && setting.flag->is_list) {
    for (const State& item : value.values()) append_value(setting, item, words);
  } else if (!value.is_none()) {
    append_value(setting, value, words);
  }
}

template <class T>
bool holds_type(const cxxopts::OptionValue& value) {
  try {
    static_cast<void>(value.as<T>());
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

bool holds_reals(const cxxopts::OptionValue& value) {
  return holds_type<double>(value) || holds_type<float>(value) || holds_type<std::vector<double>>(value) ||
         holds_type<std::vector<float>>(value);
}

// cxxopts stops reading a real at the first letter that it cannot use, so that 0,5 would be 0.
void check_reals(const Setting& setting, const State& value) {
  if (value.is_sequence()) {
    for (const State& item : value.values()) check_reals(setting, item);
  }
  if (!value.is_string()) return;
  const std::string& text = value.as_string();
  for (const std::string_view piece : split_trimmed(text, setting.flag->is_list ? ',' : '\0')) {
    if (parse_real(piece) && piece.find('_') == std::string_view::npos) continue;
    refuse_setting(setting, str(setting.flag->key(), "=", excerpt(text),
                                " is not valid. Give a number, such as 0.5 or 1e-3."));
  }
}

// Text becomes an integer only if that prints the same, since the option may be one that takes text.
State typed_program_value(const ProgramFlag& flag, const std::string& text, bool is_real) {
  if (flag.is_boolean) return parse_bool(text).value_or(false);
  if (const auto real = parse_real(text); real && is_real) return *real;
  if (const auto integer = parse_integer(text); integer && std::to_string(*integer) == text) return *integer;
  return text;
}

State program_values(const std::vector<ProgramFlag>& flags, const cxxopts::ParseResult& parsed) {
  State values = State::dict();
  for (const ProgramFlag& flag : flags) {
    const bool is_real = holds_reals(parsed[flag.key()]);
    State given = State::list();
    for (const auto* source : {&parsed.defaults(), &parsed.arguments()}) {
      for (const cxxopts::KeyValue& entry : *source) {
        if (entry.key() == flag.key()) given.push_back(typed_program_value(flag, entry.value(), is_real));
      }
    }
    values.set(flag.key(), given.size() == 0 ? State() : flag.is_list ? given : given.values().back());
  }
  return values;
}

void add_help_row(cxxopts::Options& page, const std::string& group, const std::string& name,
                  const std::string& value_name, const std::string& help) {
  std::shared_ptr<cxxopts::Value> value = cxxopts::value<std::string>();
  if (value_name.empty()) value = cxxopts::value<bool>();
  page.add_option(group, "", cxxopts::OptionNames{name}, help, value, value_name);
}

}  // namespace

ProgramOptions::ProgramOptions(const std::string& program_name, const cxxopts::Options* declared)
    : options_(declared ? std::make_unique<cxxopts::Options>(*declared)
                        : std::make_unique<cxxopts::Options>(program_name)) {
  for (const std::string& group : options_->groups()) {
    for (const cxxopts::HelpOptionDetails& option : options_->group_help(group).options) {
      ProgramFlag flag{.names = option.l,
                       .group = group,
                       .takes_value = !option.has_implicit,
                       .is_boolean = option.is_boolean,
                       .is_list = option.is_container};
      if (!option.s.empty()) flag.names.push_back(option.s);
      if (flag.key() == "help") continue;
      for (const std::string& name : flag.names) {
        if (!is_levin_flag(name) && name != "trainer") continue;
        misconfigured("The program declares --", name, ", which is Levin's own. Give it another name.");
      }
      flags_.push_back(std::move(flag));
    }
  }
}

ProgramOptions::~ProgramOptions() = default;

State ProgramOptions::parse(const Arguments& arguments, const std::vector<Setting>& from_files,
                            cxxopts::ParseResult* result) {
  std::vector<Setting> settings;
  for (const Setting& setting : from_files) {
    if (setting.flag == nullptr) continue;
    std::erase_if(settings, [&](const Setting& earlier) { return earlier.flag == setting.flag; });
    const bool replaced = std::ranges::count(arguments.settings, setting.flag, &Setting::flag) > 0 ||
                          (!arguments.others.empty() && is_positional(*setting.flag));
    if (!replaced) settings.push_back(setting);
  }
  std::ranges::copy_if(arguments.settings, std::back_inserter(settings),
                       [](const Setting& setting) { return setting.flag != nullptr; });

  std::vector<std::string> words;
  for (const Setting& setting : settings) append_setting(setting, words);
  words.insert(words.end(), arguments.others.begin(), arguments.others.end());
  try {
    const cxxopts::ParseResult parsed = parse_words(words);
    if (!parsed.unmatched().empty()) {
      misconfigured("The argument '", excerpt(parsed.unmatched().front()),
                    "' is neither a flag nor the value of one. --help lists the flags.");
    }
    for (const Setting& setting : settings) {
      if (holds_reals(parsed[setting.flag->key()])) check_reals(setting, setting.value);
    }
    if (result != nullptr) *result = cxxopts::ParseResult(parsed);
    return program_values(flags_, parsed);
  } catch (const cxxopts::exceptions::exception& error) {
    find_bad_value(settings);
    misconfigured(error.what(), ". See --help.");
  }
}

// cxxopts' own error shows the value, but neither its option nor its file.
void ProgramOptions::find_bad_value(const std::vector<Setting>& settings) {
  for (const Setting& setting : settings) {
    std::vector<std::string> words;
    append_setting(setting, words);
    try {
      parse_words(words);
    } catch (const cxxopts::exceptions::exception&) {
      refuse_setting(setting, str(setting.flag->key(), "=", excerpt(shown_value(setting.value)),
                                  " is not valid. --help says what it takes."));
    }
  }
}

cxxopts::ParseResult ProgramOptions::parse_words(const std::vector<std::string>& words) {
  std::vector<const char*> pointers = {"program"};
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(word.c_str());
  return options_->parse(static_cast<int>(pointers.size()), pointers.data());
}

// cxxopts shows which options are positional only by leaving them out of the help.
bool ProgramOptions::is_positional(const ProgramFlag& flag) const {
  std::istringstream help(options_->help({flag.group}, false));
  for (std::string line; std::getline(help, line);) {
    constexpr size_t name_column = std::string_view("  -x, ").size();
    const std::string names = line.substr(std::min(name_column, line.size())) + " ";
    if (flag.key().size() == 1 || names.starts_with(dashed(flag) + " ")) return false;
  }
  return true;
}

std::string ProgramOptions::help(const TrainerOptions& defaults) const {
  constexpr size_t width = 110;
  cxxopts::Options page("");
  page.custom_help("").set_width(width);
  add_help_row(page, "General", "help", "", "Print this list and exit");
  add_help_row(page, "General", "config", "FILE",
               "Read options from JSON or YAML; later files, variables and flags win");
  add_help_row(page, "General", "print_config", "", "Print the options as a config file and exit");
  // Before 3.2, cxxopts sorts groups by name unless it is given their order.
  std::vector<std::string> groups = {"General"};
  for (const OptionSpec& option : option_table()) {
    if (option.group != groups.back()) groups.push_back(option.group);
    const State value = option.write(defaults);
    const std::string note = value.is_none() ? "" : " (default: " + shown_value(value) + ")";
    add_help_row(page, option.group, option.name, option.value_name, option.help + note);
  }
  return str(trim(cxxopts::Options(*options_).set_width(width).help()), "\n\n ",
             trim(page.help(groups, false)),
             "\n\nDEVICES is a count (2), all (-1) or indices (0,2 or 2,). LIMIT is a count (10) or a "
             "fraction (0.1).\nTIME is seconds or DD:HH:MM:SS. Names take _ or -, and --max_epochs can also "
             "be set as LEVIN_MAX_EPOCHS.\n");
}

}  // namespace levin::internal
