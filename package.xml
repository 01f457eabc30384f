<?xml version="1.0"?>
<package format="3">
  <name>udet_ros</name>
  <version>0.3.0</version>
  <description>A camera object detector that publishes calibrated covariances and an uncertainty heatmap.</description>
  <maintainer email="maintainers@udet-ros.invalid">udet_ros developers</maintainer>
  <license file="LICENSE">Apache-2.0</license>
  <!-- The bundled weights, which were trained on KITTI and BDD100K. See docs/model-card.md. -->
  <license>CC-BY-NC-SA-3.0</license>
  <license>BDD100K data licence (non-commercial)</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>

  <depend>geometry_msgs</depend>
  <depend>std_msgs</depend>

  <!-- torch and the other Python libraries come from pip; setup.py lists them. -->
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>rosidl_default_runtime</exec_depend>
  <exec_depend>rviz2</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <test_depend>ament_cmake_pytest</test_depend>
  <test_depend>cv_bridge</test_depend>

  <member_of_group>rosidl_interface_packages</member_of_group>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
