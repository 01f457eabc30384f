"""Conversions to and from ROS messages, shared by rclpy and rosbags."""
