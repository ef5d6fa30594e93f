#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "image.h"
#include "image/steps/steps.h"

namespace headrace::python {
namespace {

namespace steps = image::steps;
using steps::Amount;
using steps::Step;

/// How Python spells an argument of type T.
template <typename T>
struct Spelled {
  T convert() const { return value; }
  using Type = T;
  Type value;
};

template <>
struct Spelled<steps::Size> {
  steps::Size convert() const { return {value.first, value.second}; }
  using Type = std::pair<int, int>;
  Type value;
};

template <>
struct Spelled<steps::Interpolation> {
  steps::Interpolation convert() const { return steps::parse_interpolation(value); }
  using Type = std::string;
  Type value;
};

template <>
struct Spelled<steps::Axis> {
  steps::Axis convert() const {
    if (value == "x" || value == "y") return value == "x" ? steps::Axis::kX : steps::Axis::kY;
    fail(ErrorKind::kUsage, "unknown axis '{}'; choose from x, y", printable(value));
  }
  using Type = std::string;
  Type value;
};

template <>
struct Spelled<steps::Padding> {
  steps::Padding convert() const { return {steps::parse_border(value.first), value.second}; }
  using Type = std::pair<std::string, steps::Color>;
  Type value;
};

template <>
struct Spelled<steps::Sampling> {
  steps::Sampling convert() const {
    return {steps::parse_interpolation(value.first), value.second};
  }
  using Type = std::pair<std::string, std::optional<steps::Color>>;
  Type value;
};

template <>
struct Spelled<steps::Eraser> {
  steps::Eraser convert() const { return std::make_from_tuple<steps::Eraser>(value); }
  using Type = std::tuple<std::array<double, 3>, std::array<double, 3>, bool>;
  Type value;
};

template <>
struct Spelled<std::array<Amount, 2>> {
  std::array<Amount, 2> convert() const { return {value.first, value.second}; }
  using Type = std::pair<Amount, Amount>;
  Type value;
};

template <typename... Arguments>
auto spelled(Step (*make)(Arguments...)) {
  return [make](const typename Spelled<std::decay_t<Arguments>>::Type&... given) {
    return make(Spelled<std::decay_t<Arguments>>{given}.convert()...);
  };
}

/// `function` takes the image's bytes, height, width and seed. It returns pixels to go on with, or
/// a list with the bytes of each part of the row.
void call_python(nb::handle function, const steps::Handover& handover) {
  const GilAcquire gil;
  try {
    const nb::object result =
        function(nb::bytearray(handover.image.data(), handover.image.size()),
                 handover.format.height, handover.format.width, handover.seed);
    if (!nb::isinstance<nb::list>(result)) {
      const auto pixels =
          nb::cast<nb::ndarray<const uint8_t, nb::shape<-1, -1, 3>, nb::c_contig>>(result);
      return handover.resume(
          pixels.data(), {static_cast<int>(pixels.shape(0)), static_cast<int>(pixels.shape(1))});
    }
    for (size_t i = 0; i < handover.parts.size(); ++i) {
      const auto bytes = nb::cast<nb::ndarray<const uint8_t, nb::c_contig>>(result[i]);
      if (bytes.size() != handover.parts[i].size()) {
        fail(ErrorKind::kUsage, "a step gave {} bytes for {}", bytes.size(),
             handover.parts[i].size());
      }
      std::copy_n(reinterpret_cast<const std::byte*>(bytes.data()), bytes.size(),
                  handover.parts[i].data());
    }
  } catch (const nb::python_error& error) {
    const nb::bytes message(nb::str(error.value()).attr("encode")("utf-8", "backslashreplace"));
    throw Error(ErrorKind::kInvalidData, std::string(message.c_str(), message.size()));
  }
}

Step python_call(const image::Transform& format, nb::object function) {
  const std::shared_ptr<PyObject> held(function.release().ptr(), [](PyObject* object) {
    const GilAcquire gil;
    Py_DECREF(object);
  });
  return steps::call(
      format, [held](const steps::Handover& handover) { call_python(held.get(), handover); });
}

}  // namespace

void bind_image_steps(nb::module_& module) {
  nb::class_<Amount>(module, "Amount")
      .def_static("fixed", [](double value) { return Amount(value); })
      .def_static("uniform", &Amount::uniform)
      .def_static("normal", &Amount::normal)
      .def_static("one_of", &Amount::one_of)
      .def("clamped", &Amount::clamped)
      .def("scaled", &Amount::scaled)
      .def("truncated", &Amount::truncated);

  nb::class_<Step>(module, "Step")
      .def_static("resize", spelled(steps::resize))
      .def_static("resize_within", spelled(steps::resize_within))
      .def_static("resize_keep_ratio", spelled(steps::resize_keep_ratio))
      .def_static("random_resized_crop", spelled(steps::random_resized_crop))
      .def_static("center_crop", spelled(steps::center_crop))
      .def_static("random_crop", spelled(steps::random_crop))
      .def_static("pad", spelled(steps::pad))
      .def_static("horizontal_flip", steps::horizontal_flip)
      .def_static("vertical_flip", steps::vertical_flip)
      .def_static("rotate", spelled(steps::rotate))
      .def_static("shear", spelled(steps::shear))
      .def_static("translate", spelled(steps::translate))
      .def_static("affine", spelled(steps::affine))
      .def_static("brightness", steps::brightness)
      .def_static("contrast", steps::contrast)
      .def_static("saturation", steps::saturation)
      .def_static("sharpness", steps::sharpness)
      .def_static("hue", steps::hue)
      .def_static("posterize", steps::posterize)
      .def_static("solarize", steps::solarize)
      .def_static("solarize_add", steps::solarize_add)
      .def_static("autocontrast", steps::autocontrast)
      .def_static("equalize", steps::equalize)
      .def_static("gaussian_blur", spelled(steps::gaussian_blur))
      .def_static("box_blur", steps::box_blur)
      .def_static("erase", spelled(steps::erase))
      .def_static("random_apply", steps::random_apply)
      .def_static("random_choice", steps::random_choice)
      .def_static("as_tensor", steps::as_tensor)
      .def_static("call", python_call)
      .def_static("size_after", [](const steps::Steps& steps, std::pair<int, int> size) {
        const steps::Size after = steps::size_after(steps, {size.first, size.second}, 0);
        return std::pair(after.height, after.width);
      });
}

}  // namespace headrace::python
