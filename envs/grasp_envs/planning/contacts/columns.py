"""What each column of the features means. Lengths are divided by a scale, so that all values are about ±1."""

from grasp_envs.planning.segments import LEVELS

LANES = 5
DEPTH_SCALE, SETBACK_SCALE, TRAVEL_SCALE = 0.025, 0.008, 0.02
"""Metres, for depths, setbacks and distances along a lane."""

# A finger's features. Each of the first four names starts a run of columns, one for each lane.
LANE_COLUMNS = 4 * LANES
(
    SETBACK,  # How much later than the pad this lane meets something.
    DEPTH_NEAR,  # The depth 4 mm past the contact.
    DEPTH_FAR,  # The depth 12 mm past it.
    DEPTH_CENTRE,  # The depth level with the grasp point.
) = range(0, LANE_COLUMNS, LANES)
(
    HIT,  # 1 if the pad meets anything.
    FREE_TRAVEL,  # The square root of the distance to the contact.
    THICKNESS,  # The distance from the contact to the grasp point.
    DEPTH_FIRST,  # The depth at the contact.
    DEPTH_SECOND,  # The depth one cell past it.
    DEPTH_MOST,  # The greatest depth on the middle lane.
    DEPTH_LEAST,  # The least, between that lane's contact and the grasp point.
    VALLEY,  # The square root of how far that lane falls and then rises again, as it does between two objects.
    UNSEEN,  # The length of that lane that runs through space which no camera saw.
    OBSTACLE_BESIDE,  # 1 if the first thing on any lane is an obstacle.
    OBSTACLE_BEYOND,  # 1 if the middle lane crosses an obstacle.
    PAD_WIDTH,
    TIP_RISE,  # How far the fingertip is above the grasp point at the contact.
    TIP_TURN,  # The angle that it turns through while closing [rad].
    SPARE_TRAVEL,  # How much further the finger could close.
    ALONG_X,  # The direction in which it closes, in the grasp frame.
    ALONG_Y,
    SIDEWAYS,  # By how much its middle lane misses the grasp point.
    SEGMENTS,  # The first of the columns below, which come once for the touched part and once for its heap.
) = range(LANE_COLUMNS, LANE_COLUMNS + 19)
PER_SEGMENT = 5
(
    CENTRE_AHEAD,  # From the grasp point to the segment's centre of volume, along the finger's way.
    CENTRE_ASIDE,  # The same across it, without a sign.
    SEGMENT_RADIUS,
    SEGMENT_SIZE,
    OTHER_SEGMENT,  # 1 if some other finger touches a different segment.
) = range(PER_SEGMENT)
FINGER_FEATURES = SEGMENTS + LEVELS * PER_SEGMENT

# The features of a grasp as a whole.
GRASP_FEATURES = 8
(
    GRASP_HEIGHT,  # Above the table.
    TIGHT,  # How much higher the gripper would stop if everything were 2 mm wider.
    CROWDED,  # The same for 6 mm.
    GRASP_DEPTH,  # The scene's height above the grasp point.
    PALM_ROOM,  # The room between the scene and the palm there.
    WIDTH,
    TWO_FINGERS,
    THREE_FINGERS,
) = range(GRASP_FEATURES)
