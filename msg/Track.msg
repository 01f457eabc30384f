# One object, filtered over time. It may be coasting: predicted, but not detected in this image.

# As track_id in UncertainDetection. 0 for a new object whose track is not yet confirmed.
uint32 id
string label
# The best score of its recent detections, which decays by a factor of e each second.
float32 existence

# Its centre, in metres, and its velocity, in metres a second, in the array's frame.
geometry_msgs/Point position
geometry_msgs/Vector3 velocity
# Row-major 6x6, of the position and then the velocity.
float64[36] covariance
# Extents across, down and along the camera's level heading when it was last seen, in metres.
geometry_msgs/Vector3 size
# That heading, as a frame with x forward, y left and z up. It is not the object's own heading.
geometry_msgs/Quaternion size_orientation

# 0.5 unless the array is fixed.
float32 moving_probability
# Seconds since its first detection, and since its last.
float32 age
float32 unseen_for
