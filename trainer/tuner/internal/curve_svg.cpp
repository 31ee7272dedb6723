#include <levin/core/internal/text.h>
#include <levin/trainer/tuner/internal/curve_svg.h>

#include <algorithm>
#include <cmath>
#include <locale>
#include <sstream>

namespace levin::internal {
namespace {

constexpr double kPlotLeft = 72;
constexpr double kPlotRight = 616;
constexpr double kPlotTop = 16;
constexpr double kPlotBottom = 348;

struct PlotAxis {
  PlotAxis(const std::vector<double>& values, double first_pixel, double last_pixel)
      : from(first_pixel), to(last_pixel) {
    if (values.empty()) return;
    const auto [least, most] = std::ranges::minmax(values);
    const double margin = std::max({(most - least) / 25, std::abs(most) * 1e-4, 1e-12});
    low = least - margin;
    high = most + margin;
  }

  double pixel(double value) const { return std::lerp(from, to, (value - low) / (high - low)); }

  /// At multiples of 1, 2 or 5 times a power of ten, and of at least `least_step`.
  std::vector<double> ticks(double least_step) const {
    const double rough = (high - low) / 10;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    const double step = std::max(least_step, power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2));
    std::vector<double> values;
    for (int i = 0; i <= 10 && (std::ceil(low / step) + i) * step <= high; ++i)
      values.push_back((std::ceil(low / step) + i) * step);
    return values;
  }

  double from;
  double to;
  double low = 0;
  double high = 1;
};

void svg_line(std::ostream& svg, double x1, double y1, double x2, double y2) {
  svg << "<path d='M" << x1 << ' ' << y1 << 'L' << x2 << ' ' << y2 << "' stroke='#e4e4e4'/>\n";
}

template <class Text>
void svg_text(std::ostream& svg, double x, double y, const char* anchor, const Text& text) {
  svg << "<text x='" << x << "' y='" << y << "' text-anchor='" << anchor << "'>" << text << "</text>\n";
}

}  // namespace

std::string curve_svg(const Curve& curve) {
  std::vector<double> xs;
  std::vector<double> ys;
  xs.reserve(curve.points.size());
  ys.reserve(curve.points.size());
  for (const auto& [x, y] : curve.points) {
    xs.push_back(curve.log_x ? std::log10(x) : x);
    ys.push_back(y);
  }
  // A loss that explodes at the end would flatten all the rest, so it runs off the top.
  std::vector<double> shown = ys;
  if (!ys.empty()) {
    const auto lowest = std::ranges::min_element(ys);
    const double highest_before = *std::max_element(ys.begin(), lowest + 1);
    const double ceiling = highest_before + (highest_before - *lowest) / 2;
    if (ceiling > *lowest) std::ranges::replace_if(shown, [&](double y) { return y > ceiling; }, ceiling);
  }
  const PlotAxis across(xs, kPlotLeft, kPlotRight);
  const PlotAxis up(shown, kPlotBottom, kPlotTop);

  TextStream svg;
  svg.imbue(std::locale::classic());
  svg << "<svg xmlns='http://www.w3.org/2000/svg' width='640' height='400' viewBox='0 0 640 400' "
         "font-family='sans-serif' font-size='13' fill='#333'>\n<rect width='640' height='400' "
         "fill='#fff'/>\n";
  for (const double tick : across.ticks(curve.log_x && across.high - across.low >= 2 ? 1 : 0)) {
    svg_line(svg, across.pixel(tick), kPlotTop, across.pixel(tick), kPlotBottom);
    TextStream label;
    label.copyfmt(svg);
    label.precision(3);
    label << (curve.log_x ? std::pow(10, tick) : tick);
    svg_text(svg, across.pixel(tick), kPlotBottom + 18, "middle", label.str());
  }
  for (const double tick : up.ticks(0)) {
    svg_line(svg, kPlotLeft, up.pixel(tick), kPlotRight, up.pixel(tick));
    svg_text(svg, kPlotLeft - 8, up.pixel(tick) + 4, "end", tick);
  }
  svg_text(svg, (kPlotLeft + kPlotRight) / 2, kPlotBottom + 42, "middle", curve.x_label);
  svg << "<g transform='rotate(-90)'>";
  svg_text(svg, -(kPlotTop + kPlotBottom) / 2, 18, "middle", curve.y_label);
  svg << "</g>\n<clipPath id='plot'><rect x='0' y='" << kPlotTop
      << "' width='640' height='400'/></clipPath>\n"
      << "<polyline clip-path='url(#plot)' fill='none' stroke='#1f6fb5' stroke-width='2' points='";
  for (size_t i = 0; i < xs.size(); ++i)
    svg << across.pixel(xs[i]) << ',' << std::max(up.pixel(ys[i]), -1e4) << ' ';
  svg << "'/>\n";
  if (curve.marked) {
    const double x = across.pixel(xs[*curve.marked]);
    const double y = up.pixel(ys[*curve.marked]);
    const bool on_right = x > (kPlotLeft + kPlotRight) / 2;
    svg << "<circle cx='" << x << "' cy='" << y << "' r='5' fill='#d1352b'/>\n";
    svg.precision(3);
    svg_text(svg, on_right ? x - 12 : x + 12, y + 4, on_right ? "end" : "start",
             curve.points[*curve.marked].first);
  }
  svg << "</svg>\n";
  return svg.str();
}

}  // namespace levin::internal
