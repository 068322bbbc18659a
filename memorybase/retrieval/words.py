"""The word lists behind keyword matching."""


def listed(words: str) -> list[str]:
    return words.split()


STOP_WORDS = listed(
    """a about after all also am an and any are as at be been before being but by can could d did do does
    for from had has have he her hers him his how i if in into is it its ll m me my of on or our re s she
    should so some t than that the their them then there these they this those to us ve was we were what
    when where which who whom whose why will with would you your"""
)

# Words that frame a question or a fact without being its subject. A small scope is too small to show that
# they are common, and two texts that share one of them seldom share a meaning.
LIGHT_WORDS = listed(
    """user customer like love enjoy prefer preference favorite want need use get go make take give know
    think tell say talk discuss mention remember recall happen kind type sort thing something anything
    everything someone anyone many much more most best good new usually often ever still just very really
    please no not don doesn didn up out over during while such other own current currently now call name
    way info information detail"""
)

# What the stemmer cannot join. The first word of each group stands for the rest.
WORD_FORMS = [
    group.split("/")
    for group in listed(
        """become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought
        catch/caught child/children/kid/kids choose/chose/chosen come/came draw/drew/drawn
        drink/drank/drunk drive/drove/driven eat/ate/eaten feed/fed feel/felt fight/fought
        find/found fly/flew/flown foot/feet forget/forgot/forgotten get/got/gotten give/gave/given
        go/went/gone/goes grow/grew/grown hear/heard hide/hid/hidden hold/held keep/kept
        know/knew/known lead/led learn/learnt lose/lost make/made man/men meet/met pay/paid
        person/people ride/rode/ridden run/ran say/said see/saw/seen sell/sold send/sent
        sing/sang/sung sit/sat sleep/slept speak/spoke/spoken spend/spent steal/stole/stolen
        swim/swam take/took/taken teach/taught tell/told think/thought throw/threw/thrown
        tooth/teeth wake/woke wear/wore/worn win/won woman/women write/wrote/written
        mother/mom/mum father/dad favorite/favourite/fave photo/picture/pic/pics/pictures
        allergy/allergic diabetes/diabetic color/colour/colors/colours wife/wives"""
    )
]

TIME_WORDS = listed(
    """yesterday today tonight tomorrow ago last next recently since weekend week month year monday tuesday
    wednesday thursday friday saturday sunday january february march april june july august september
    october november december"""
)

STREET_WORDS = listed(
    """street st road rd avenue ave lane ln drive dr boulevard blvd way court ct place square terrace close
    crescent highway parkway"""
)

# Pronouns, particles, question words and framing words of Chinese, then Korean particles and endings.
LIGHT_CHARACTERS = (
    "的了吗嗎呢吧啊是我你他她它们們什么麼哪谁誰怎样樣有在和这這那个個些很都也就请請私何喜欢歡用户戶最"
    "은는이가을를에의도와과로서요다까니습나내저무엇뭐"
)
