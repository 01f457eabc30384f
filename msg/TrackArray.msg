# One camera's tracked objects. A detection that has no position is not among them.

# The image's stamp or, while the camera is stale, the time that the tracks have coasted to.
# The frame is the fixed frame, or else the camera's optical frame.
std_msgs/Header header
# Whether the frame is fixed. If not, the camera's pose is unknown, and velocities are relative to it.
bool fixed
# The pose of the optical frame in that frame, at the last image.
geometry_msgs/Pose camera
# ok, degraded or blind, as in UncertainDetectionArray; or stale, if no image is being processed.
# Unless it is ok, a lack of tracks does not mean a clear road.
string state
Track[] tracks
