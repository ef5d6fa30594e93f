#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

namespace headrace::python {

/// A path or URL. A file's name need not be UTF-8, so it is converted as `os.fsencode` and
/// `os.fsdecode` do.
struct UrlText : std::string {};

inline std::vector<std::string> as_strings(const std::vector<UrlText>& urls) {
  return {urls.begin(), urls.end()};
}

}  // namespace headrace::python

template <>
struct nanobind::detail::type_caster<headrace::python::UrlText> {
  NB_TYPE_CASTER(headrace::python::UrlText, const_name("str"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const object encoded = PyBytes_Check(source.ptr()) != 0
                               ? borrow(source)
                               : steal(PyUnicode_EncodeFSDefault(source.ptr()));
    if (!encoded.is_valid()) {
      PyErr_Clear();
      return false;
    }
    value.assign(PyBytes_AsString(encoded.ptr()), PyBytes_Size(encoded.ptr()));
    return true;
  }

  static handle from_cpp(const headrace::python::UrlText& text, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeFSDefaultAndSize(text.data(), std::ssize(text));
  }
};
