"""HDM05's file names, classes and test actors."""

HDM05_NAME_PATTERN = r"HDM_([a-z]{2})_([a-z]\w*)_\d+_\d+\.amc"
HDM05_TEST_ACTORS = ("mm", "tr")
HDM05_STEMS = """
    cartwheel clap clapAboveHead staircaseDown staircaseUp depositFloorR depositHighR depositLowR depositMiddleR
    elbowToKnee grabFloorR grabHighR grabLowR grabMiddleR hitRHandHead hopBothLegs jogLeftCircle jogOnPlace
    jogRightCircle jumpDown jumpingJack kickLFront kickLSide kickRFront kickRSide hopLLeg lieDownFloor punchLFront
    punchLSide punchRFront punchRSide hopRLeg rotateArmsBothBackward rotateArmsBothForward rotateArmsLBackward
    rotateArmsLForward rotateArmsRBackward rotateArmsRForward runOnPlace shuffle sitDownChair sitDownFloor
    sitDownKneelTieShoes sitDownTable skier sneak squat standUpKneelToStand standUpLieFloor standUpSitChair
    standUpSitFloor standUpSitTable throwBasketball throwFarR throwStanding throwSitting turnLeft turnRight
    walkBackwards walk walkOnPlace walkLeft walkLeftCircle walkRightCircle walkRightCrossFront
""".split()  # noqa: SIM905 (a table reads better than 65 quoted lines)


def get_hdm05_class(cut_class: str) -> str | None:
    """Map one of HDM05's 130 classes to the standard 65 by its longest matching stem, or return None."""
    return max((stem for stem in HDM05_STEMS if cut_class.lower().startswith(stem.lower())), key=len, default=None)
