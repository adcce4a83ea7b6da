//! The joints' names, the bones between them, and which joint each becomes in a mirror.

const MPII_JOINTS: &str = "right_ankle right_knee right_hip left_hip left_knee left_ankle pelvis \
    thorax upper_neck head_top right_wrist right_elbow right_shoulder left_shoulder left_elbow left_wrist";
#[rustfmt::skip]
const MPII_BONES: &[[usize; 2]] = &[
    [0, 1], [1, 2], [2, 6], [6, 3], [3, 4], [4, 5], [6, 7], [7, 8], [8, 9],
    [10, 11], [11, 12], [12, 7], [7, 13], [13, 14], [14, 15],
];
const COCO_JOINTS: &str = "nose left_eye right_eye left_ear right_ear left_shoulder right_shoulder \
    left_elbow right_elbow left_wrist right_wrist left_hip right_hip left_knee right_knee left_ankle right_ankle";
#[rustfmt::skip]
const COCO_BONES: &[[usize; 2]] = &[
    [0, 1], [0, 2], [1, 3], [2, 4], [5, 6], [5, 7], [7, 9], [6, 8], [8, 10],
    [5, 11], [6, 12], [11, 12], [11, 13], [13, 15], [12, 14], [14, 16],
];

/// Finding pairs takes time that grows with the square of this.
pub const MOST_JOINTS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skeleton {
    names: Vec<String>,
    bones: Vec<[usize; 2]>,
    /// Each is left, then right.
    pairs: Vec<[usize; 2]>,
}

impl Skeleton {
    /// Bones are only drawn, so one that names no joint is left out and is no error.
    pub fn new(names: Vec<String>, mut bones: Vec<[usize; 2]>) -> Self {
        bones.retain(|ends| ends.iter().all(|&end| end < names.len()));
        let pairs = pairs_by_name(&names);
        Self {
            names,
            bones,
            pairs,
        }
    }

    pub fn mpii() -> Self {
        Self::listed(MPII_JOINTS, MPII_BONES)
    }

    pub fn coco() -> Self {
        Self::listed(COCO_JOINTS, COCO_BONES)
    }

    /// For a file that names no joints: the first of `likely` that has as many, or else numbers.
    pub fn guess(joints: usize, likely: &[Self]) -> Self {
        let numbered = || (0..joints).map(|joint| format!("joint_{joint}")).collect();
        let found = likely.iter().find(|skeleton| skeleton.len() == joints);
        found
            .cloned()
            .unwrap_or_else(|| Self::new(numbered(), Vec::new()))
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn bones(&self) -> &[[usize; 2]] {
        &self.bones
    }

    /// Each is left, then right.
    pub fn pairs(&self) -> &[[usize; 2]] {
        &self.pairs
    }

    /// With no pairs, a mirror might teach or read joints on the wrong side.
    pub fn can_mirror(&self) -> bool {
        !self.pairs.is_empty()
    }

    /// Swaps the left and right entries of a list by joint.
    pub fn swap_sides<T>(&self, by_joint: &mut [T]) {
        for &[left, right] in &self.pairs {
            by_joint.swap(left, right);
        }
    }

    /// The names that say left or right, but are in no pair.
    pub fn unpaired_sides(&self) -> Vec<&str> {
        let has_side =
            |name: &&str| with_sides_swapped(&name.to_lowercase()) != name.to_lowercase();
        let unpaired = (0..self.len()).filter(|joint| !self.pairs.as_flattened().contains(joint));
        unpaired
            .map(|joint| self.names[joint].as_str())
            .filter(has_side)
            .collect()
    }

    /// The two lines from a shoulder to the opposite hip. The left shoulder's is first.
    pub fn torso_diagonals(&self) -> Option<[[usize; 2]; 2]> {
        let pair = |part: &str, abbreviation: &str| {
            let is_part = |[left, _]: &&[usize; 2]| {
                let name = self.names[*left].to_lowercase();
                let mut words = name.split(|letter: char| !letter.is_alphabetic());
                name.contains(part) || words.any(|word| word.ends_with(abbreviation))
            };
            self.pairs.iter().find(is_part)
        };
        let (shoulders, hips) = (pair("shoulder", "sho")?, pair("hip", "hip")?);
        Some([[shoulders[0], hips[1]], [shoulders[1], hips[0]]])
    }

    fn listed(names: &str, bones: &[[usize; 2]]) -> Self {
        Self::new(names.split(' ').map(String::from).collect(), bones.into())
    }
}

/// Names are a pair if they differ only by `left` and `right`, or by `l` and `r` at a word's edge.
fn pairs_by_name(names: &[String]) -> Vec<[usize; 2]> {
    let names: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
    let (mut pairs, mut is_paired) = (Vec::new(), vec![false; names.len()]);
    for (left, name) in names.iter().enumerate() {
        let is_at_edge = |&(place, _): &(usize, &str)| {
            !name[..place].ends_with(char::is_alphabetic)
                || !name[place + 1..].starts_with(char::is_alphabetic)
        };
        let letters = (name.match_indices('l').filter(is_at_edge))
            .map(|(place, _)| format!("{}r{}", &name[..place], &name[place + 1..]));
        // The first side named is the joint's own, as in `left_eye_right_corner`.
        let is_left = name
            .split("right")
            .next()
            .is_some_and(|start| start.contains("left"));
        let right = (is_left.then(|| with_sides_swapped(name)).into_iter())
            .chain(letters)
            .filter(|mirrored| mirrored != name)
            .find_map(|mirrored| names.iter().position(|other| *other == mirrored));
        if let Some(right) = right.filter(|&right| !is_paired[left] && !is_paired[right]) {
            (is_paired[left], is_paired[right]) = (true, true);
            pairs.push([left, right]);
        }
    }
    pairs
}

fn with_sides_swapped(name: &str) -> String {
    Vec::from_iter(name.split("left").map(|part| part.replace("right", "left"))).join("right")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_two_sides_swaps_both_and_one_with_no_opposite_is_listed() {
        let names = "LeftEyeLeftCorner RightEyeLeftCorner LeftEyeRightCorner RightEyeRightCorner right_ear nose";
        let skeleton = Skeleton::listed(names, &[]);
        assert_eq!(skeleton.pairs, [[0, 3], [2, 1]]);
        assert_eq!(skeleton.unpaired_sides(), ["right_ear"]);
    }

    #[test]
    fn a_shoe_is_no_shoulder() {
        let skeleton = Skeleton::listed("left_shoe right_shoe lsho rsho lhip rhip", &[]);
        assert_eq!(skeleton.torso_diagonals(), Some([[2, 5], [3, 4]]));
    }

    #[test]
    fn mpii_mirrors_in_the_published_order() {
        let mut order = Vec::from_iter(0..16);
        Skeleton::mpii().swap_sides(&mut order);
        assert_eq!(
            order,
            [5, 4, 3, 2, 1, 0, 6, 7, 8, 9, 15, 14, 13, 12, 11, 10]
        );
        assert_eq!(Skeleton::mpii().torso_diagonals(), Some([[13, 2], [12, 3]]));
    }

    #[test]
    fn pairs_are_found_in_every_common_spelling() {
        let names = "RShoulder,LShoulder,lank,rank,Hip_L,Hip_R,front left paw,front right paw,\
            leftEye,rightEye,wing.l.2,wing.r.2,KneeL,KneeR";
        let skeleton = Skeleton::new(names.split(',').map(String::from).collect(), Vec::new());
        assert_eq!(
            skeleton.pairs,
            [[1, 0], [2, 3], [4, 5], [6, 7], [8, 9], [10, 11], [12, 13]]
        );
    }

    #[test]
    fn other_names_have_no_pair() {
        assert!(!Skeleton::listed("belly berry left_thumb tail", &[]).can_mirror());
    }
}
