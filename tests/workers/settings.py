from testbed.stage.settings import *  # noqa: F403
