#include <cstring>

#include "base/error.h"
#include "bindings.h"

namespace headrace::python {
namespace {

/// A class of headrace._errors.
const char* class_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kUsage:
      return "UsageError";
    case ErrorKind::kInvalidData:
      return "InvalidDataError";
    case ErrorKind::kNotFound:
      return "NotFoundError";
    case ErrorKind::kPermissionDenied:
      return "PermissionDeniedError";
    case ErrorKind::kChanged:
      return "ChangedError";
    case ErrorKind::kUnavailable:
      return "UnavailableError";
    case ErrorKind::kCancelled:
      break;
  }
  return "Error";
}

}  // namespace

void bind_errors(nb::module_& /*module*/) {
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error& error) {
      // A message may quote bytes of a corrupt file.
      const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
          error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "backslashreplace"));
      const nb::object type =
          nb::module_::import_("headrace._errors").attr(class_name(error.kind()));
      PyErr_SetObject(type.ptr(), message.ptr());
    }
  });
}

}  // namespace headrace::python
