# The outer boxes of one image's detections. None is published for a frame that is blind.

# The stamp and frame_id of the source image.
std_msgs/Header header
# The probability that each box holds its object.
float64 confidence
# Whether that was fitted to labelled frames. If not, it assumes Gaussian errors and is too high.
bool calibrated
# One for each UncertainDetection of the same stamp, in the same order.
OuterBox[] boxes
