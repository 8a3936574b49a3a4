#include <array>
#include <string>

#include "base/check.h"
#include "rotaq/options.h"
#include "rotaq/runtime.h"

namespace rotaq {
namespace {

constexpr std::array kMethods = {"trellis", "unbiased", "mse", "prod"};
constexpr std::array kRotations = {"hadamard", "dense", "padded_hadamard", "rotor"};
constexpr std::array kMetrics = {"cosine", "ip", "l2"};

template <class Enum, class Names>
std::string_view name_in(const Names& names, const char* what, Enum value) {
  const auto number = static_cast<size_t>(value);
  detail::require(number < names.size(), "there is no ", what, " number ", number);
  return names[number];
}

template <class Enum, class Names>
Enum parse(const Names& names, const char* what, std::string_view text) {
  std::string choices;
  for (size_t i = 0; i < names.size(); ++i) {
    if (text == names[i]) return static_cast<Enum>(i);
    choices.append(i == 0 ? "" : ", ").append(names[i]);
  }
  detail::fail(what, " must be one of ", choices, "; got '", text, "'");
}

}  // namespace

std::string_view version() { return ROTAQ_VERSION; }

std::string_view name(Method method) { return name_in(kMethods, "method", method); }
std::string_view name(Rotation rotation) { return name_in(kRotations, "rotation", rotation); }
std::string_view name(Metric metric) { return name_in(kMetrics, "metric", metric); }

Method parse_method(std::string_view text) { return parse<Method>(kMethods, "method", text); }
Rotation parse_rotation(std::string_view text) {
  return parse<Rotation>(kRotations, "rotation", text);
}
Metric parse_metric(std::string_view text) { return parse<Metric>(kMetrics, "metric", text); }

}  // namespace rotaq
