cmake_minimum_required(VERSION 3.21)
project(udet_ros)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(udet_ros
  msg/OuterBox.msg
  msg/OuterBoxArray.msg
  msg/Track.msg
  msg/TrackArray.msg
  msg/UncertainDetection.msg
  msg/UncertainDetectionArray.msg
  DEPENDENCIES geometry_msgs std_msgs)
ament_export_dependencies(rosidl_default_runtime)

option(UDET_PYTHON_FROM_PIP "Leave out the Python package, because pip installs it" OFF)
if(NOT UDET_PYTHON_FROM_PIP)
  # ament_python_install_package would clash with the message generator's target.
  install(DIRECTORY udet_ros DESTINATION "${PYTHON_INSTALL_DIR}"
    PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY config launch DESTINATION share/udet_ros PATTERN __pycache__ EXCLUDE)
endif()

# Executables run the Python that built them, so a virtual environment need not be active.
set(executables udet detector_node player)
set(commands "" node play)
foreach(executable command IN ZIP_LISTS executables commands)
  configure_file(environment/executable.in "executables/${executable}" @ONLY)
  install(PROGRAMS "${CMAKE_CURRENT_BINARY_DIR}/executables/${executable}" DESTINATION lib/udet_ros)
endforeach()

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  ament_add_pytest_test(pytest test TIMEOUT 2400 WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
endif()

ament_package()
