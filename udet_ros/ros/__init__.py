"""The node and the player. Only this package imports rclpy."""
