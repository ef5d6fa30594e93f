# Run at build time: writes OUTPUT, a source with the shipped suites and the revision of ROOT.
# The file is left alone when nothing in it changes.
set(revision "")
if(EXISTS ${ROOT}/.git)
  execute_process(COMMAND git -C ${ROOT} describe --always --dirty --abbrev=12
                  OUTPUT_VARIABLE revision OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(revision STREQUAL "")
  set(revision unknown)
endif()

set(suites "")
file(GLOB files ${ROOT}/suites/*.yaml)
foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  file(READ ${file} text)
  string(APPEND suites "{\"${name}\", R\"suite(${text})suite\"},\n")
endforeach()

file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT [[
#include <map>
#include <string>

namespace headrace::bench {

const char* source_revision() { return "@revision@"; }

const std::map<std::string, std::string>& shipped_suites() {
  static const std::map<std::string, std::string> suites{@suites@};
  return suites;
}

}  // namespace headrace::bench
]])
