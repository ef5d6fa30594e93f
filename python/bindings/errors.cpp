#include <system_error>

#include "base/error.h"
#include "base/text.h"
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

void set_python_error(ErrorKind kind, const char* what) {
  // A message may quote a name or the bytes of a corrupt file.
  const std::string text = printable(what);
  const nb::object message =
      nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
  const nb::object type = nb::module_::import_("headrace._errors").attr(class_name(kind));
  PyErr_SetObject(type.ptr(), message.ptr());
}

}  // namespace

void bind_errors(nb::module_& /*module*/) {
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error& error) {
      set_python_error(error.kind(), error.what());
    } catch (const std::system_error& error) {
      set_python_error(ErrorKind::kUnavailable, error.what());
    }
  });
}

}  // namespace headrace::python
