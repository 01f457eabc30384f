# One object in one image, with all that is known about its uncertainty.

# The stamp and frame_id of the source image.
std_msgs/Header header

# The most probable class: its name, and its index in the array's class_names.
string label
uint16 class_id
# The probability that the class is right and that the box has an IoU over 0.5 with the object.
float32 score
# The network's probability of each class in class_names. What they lack of 1 is background.
float32[] class_probabilities
# The variance of each of those probabilities: above 0 and at most 0.25.
float32[] class_variances

# Left, top, right and bottom, in pixels of the source image. (0, 0) is its top left corner.
float64[4] box
# Row-major 4x4 over the same edges, in pixels squared. Symmetric and positive definite.
float64[16] box_covariance
# How many of the network's boxes were merged into this one. At least 1.
uint32 support

# Whether track_id means anything. A weak detection must be seen for a few frames first.
bool track_valid
# The same for the same object in later frames of this camera. Never reused while a node runs.
uint64 track_id

# Whether position and size mean anything. If not, the variances are 1e9, never zero.
bool position_valid
# The object's centre, in metres, in the optical frame: x right, y down, z forward.
geometry_msgs/Point position
# Row-major 3x3 over x, y and z, in metres squared.
float64[9] position_covariance
# A typical extent for the class along x, y and z, in metres. Orientation is not measured.
geometry_msgs/Vector3 size

# Whether velocity means anything. If not, the variances are 1e9, never zero.
bool velocity_valid
# Relative to the camera, in metres a second, in the optical frame.
geometry_msgs/Vector3 velocity
# Row-major 3x3 over x, y and z, in (metres a second) squared.
float64[9] velocity_covariance
