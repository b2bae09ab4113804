# Programs on plain libibverbs. They link nothing of uhca, and most run on any adapter.
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(program_support STATIC ${support})
target_link_libraries(program_support PUBLIC ibverbs rdmacm Threads::Threads ${CMAKE_DL_LIBS})
# From src/ they take only what is all in a header, such as base/random.h.
target_include_directories(program_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}
                                                  ${PROJECT_SOURCE_DIR}/src)

# Each NAME.c, and each folder NAME/, is one program.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c */*.c)
list(FILTER sources EXCLUDE REGEX "^support/")
foreach(source ${sources})
  string(REGEX MATCH "^[^./]+" name ${source})
  if(NOT TARGET ${name})
    add_executable(${name})
    target_link_libraries(${name} PRIVATE program_support)
  endif()
  target_sources(${name} PRIVATE ${source})
endforeach()

get_target_property(model_sources verbs_model SOURCES)
add_executable(verbs_model_large ${model_sources})
target_link_libraries(verbs_model_large PRIVATE program_support)
target_compile_definitions(verbs_model_large PRIVATE ARENA_KIB=8192)

target_link_libraries(without_cma PRIVATE PkgConfig::SECCOMP)
target_link_libraries(without_netlink PRIVATE PkgConfig::SECCOMP)
target_link_libraries(umad_rules PRIVATE ibumad)
