"""The finger features: what each finger would sweep through as it closes, read off the observed heights.

These are FROZEN. Format 1 checkpoints and the geometric rule act by these very numbers, and tests/test_release.py pins
them. A model that needs other features gets a module of its own.

The terms:

- A *lane* is a straight line on the map that a point of a finger follows, in *steps* of one cell. There are five for
  each finger: three under its pad, and one beside each edge.
- *Depth* is the scene's height above the fingertip.
- The *contact* is the first step at which a lane under the pad has some depth. Where there is none, features are
  taken level with the grasp point instead.

`columns` names the features, `lanes` lays the lanes, `sweep` reads the map along them, `touched` describes the segments
that are met, and `features` is the way in. `grip` tells beforehand which grasps cannot be allowed.
"""

from grasp_envs.planning.contacts.columns import *  # noqa: F403
from grasp_envs.planning.contacts.features import Contacts as Contacts
from grasp_envs.planning.contacts.features import find_contacts as find_contacts
from grasp_envs.planning.contacts.features import mirror as mirror
from grasp_envs.planning.contacts.grip import highest_grip as highest_grip
