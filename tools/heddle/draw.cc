#include "tools/heddle/draw.h"

#include <stb/stb_easy_font.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace heddle::cli {
namespace {

using files::Image;
/// Red, green and blue, from 0 to 1.
using Colour = std::array<double, 3>;

constexpr Colour kBlack = {0, 0, 0};

/// Light colours, whose hues step by the golden ratio so that neighbouring numbers differ.
Colour colourOf(int64_t index) {
  Colour colour;
  for (size_t i = 0; i < colour.size(); ++i)
    colour[i] = 0.65 + 0.35 * std::cos(2 * M_PI * (0.618 * index - i / 3.0));
  return colour;
}

class Canvas {
 public:
  explicit Canvas(Image& image)
      : image_(image), pen_(std::max<int64_t>(1, std::max(image.width, image.height) / 400)) {}

  void mask(const Mask& mask) {
    for (int64_t y = 0; y < image_.height; ++y) {
      for (int64_t x = 0; x < image_.width; ++x) {
        const int64_t index =
            mask.classes[(2 * y + 1) * mask.height / (2 * image_.height) * mask.width +
                         (2 * x + 1) * mask.width / (2 * image_.width)];
        if (index != 0) blend(x, y, colourOf(index), 0.6);
      }
    }
  }

  void box(const Box& box) {
    const Colour colour = colourOf(box.what.index);
    const auto across = [&](double x) { return std::clamp(x, 0.0, 1.0) * image_.width; };
    const auto down = [&](double y) { return std::clamp(y, 0.0, 1.0) * image_.height; };
    const double left = across(box.left), right = across(box.right);
    const double top = down(box.top), bottom = down(box.bottom);
    for (const double x : {left, right})
      fill(x - pen_, top - pen_, x + pen_, bottom + pen_, colour);
    for (const double y : {top, bottom}) fill(left, y - pen_, right, y + pen_, colour);
    caption(box.what, left, top >= lineHeight() ? top - lineHeight() : top);
  }

  void point(const KeyPoint& point) {
    const double x = point.x * image_.width, y = point.y * image_.height;
    fill(x - 2 * pen_, y - 2 * pen_, x + 2 * pen_, y + 2 * pen_, kBlack);
    fill(x - pen_, y - pen_, x + pen_, y + pen_, colourOf(point.index));
  }

  void legend(const std::vector<Class>& classes) {
    for (size_t i = 0; i < classes.size(); ++i) caption(classes[i], 0, i * lineHeight());
  }

 private:
  double lineHeight() const { return 12 * pen_; }

  void caption(const Class& what, double left, double top) {
    std::string text = fmt::format(
        "{:.60} {:.2f}", what.label.empty() ? std::to_string(what.index) : what.label, what.score);
    // The font has only ASCII.
    std::ranges::replace_if(text, [](unsigned char x) { return x < ' ' || x > '~'; }, '?');
    fill(left, top, left + (stb_easy_font_width(text.data()) + 3) * pen_, top + lineHeight(),
         colourOf(what.index));
    struct Corner {
      float x, y, z;
      uint32_t colour;
    };
    constexpr size_t kMostStrokes = 32;
    std::vector<std::array<Corner, 4>> strokes(text.size() * kMostStrokes);
    strokes.resize(stb_easy_font_print(2, 2, text.data(), nullptr, strokes.data(),
                                       strokes.size() * sizeof(strokes[0])));
    for (const auto& corners : strokes) {
      fill(left + corners[0].x * pen_, top + corners[0].y * pen_, left + corners[2].x * pen_,
           top + corners[2].y * pen_, kBlack);
    }
  }

  void fill(double left, double top, double right, double bottom, const Colour& colour) {
    if (std::isnan(left + top + right + bottom)) return;
    const auto pixel = [](double place, double size) {
      return std::lround(std::clamp(place, 0.0, size));
    };
    for (int64_t y = pixel(top, image_.height); y < pixel(bottom, image_.height); ++y) {
      for (int64_t x = pixel(left, image_.width); x < pixel(right, image_.width); ++x)
        blend(x, y, colour, 1);
    }
  }

  void blend(int64_t x, int64_t y, const Colour& colour, double opacity) {
    uint16_t* samples = &image_.samples[(y * image_.width + x) * colour.size()];
    for (size_t i = 0; i < colour.size(); ++i)
      samples[i] = samples[i] * (1 - opacity) + colour[i] * Image::kWhite * opacity;
  }

  Image& image_;
  double pen_;  ///< Pixels to the font's unit.
};

}  // namespace

void draw(const Findings& findings, Image& image) {
  Canvas canvas(image);
  if (findings.mask) {
    canvas.mask(*findings.mask);
    canvas.legend(findings.mask->shares);
  }
  if (findings.boxes) {
    // The best lie on top.
    std::for_each(findings.boxes->rbegin(), findings.boxes->rend(),
                  [&](const Box& box) { canvas.box(box); });
  }
  if (findings.keyPoints) {
    for (const KeyPoint& point : *findings.keyPoints) canvas.point(point);
  }
  if (!findings.rankings.empty()) canvas.legend(findings.rankings.front());
}

}  // namespace heddle::cli
