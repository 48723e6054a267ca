<?xml version="1.0" encoding="UTF-8"?>
<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15">
  <Page imageFilename="page1.png" imageWidth="640" imageHeight="760">
    <TextRegion id="r1">
      <Coords points="0,0 639,0 639,759 0,759"/>
      <TextLine id="l1">
        <Coords points="20,20 550,20 550,68 20,68"/>
        <Baseline points="20,56 550,56"/>
        <TextEquiv><Unicode>The harbour was quiet that morning.</Unicode></TextEquiv>
      </TextLine>
      <TextLine id="l2">
        <Coords points="20,80 493,80 493,128 20,128"/>
        <Baseline points="20,116 493,116"/>
        <TextEquiv><Unicode>Two boats came in before noon.</Unicode></TextEquiv>
      </TextLine>
      <TextLine id="l3">
        <Coords points="20,140 482,140 482,188 20,188"/>
        <Baseline points="20,176 482,176"/>
        <TextEquiv><Unicode>The first carried salt and timber.</Unicode></TextEquiv>
      </TextLine>
      <TextLine id="l4">
        <Coords points="20,200 509,200 509,248 20,248"/>
        <Baseline points="20,236 509,236"/>
        <TextEquiv><Unicode>Its master paid 43 crowns in duty.</Unicode></TextEquiv>
      </TextLine>
      <TextLine id="l5">
        <Coords points="20,260 408,260 408,308 20,308"/>
        <Baseline points="20,296 408,296"/>
        <TextEquiv><Unicode>The second had lost a sail.</Unicode></TextEquiv>
      </TextLine>
      <TextLine id="l6">
        <Coords points="20,320 451,320 451,368 20,368"/>
        <Baseline points="20,356 451,356"/>
        <TextEquiv><Unicode>It stayed in port for nine days.</Unicode></TextEquiv>
      </TextLine>
      <TextLine id="l7">
        <Coords points="20,380 454,380 454,428 20,428"/>
        <Baseline points="20,416 454,416"/>
        <TextEquiv><Unicode>Rain fell for most of week.</Unicode></TextEquiv>
      </TextLine>
      <TextLine id="l8">
        <Coords points="20,440 464,440 464,488 20,488"/>
        <Baseline points="20,476 464,476"/>
        <TextEquiv><Unicode>The market opened on Friday.</Unicode></TextEquiv>
      </TextLine>
      <TextLine id="l9">
        <Coords points="20,500 200,500 200,548 20,548"/>
        <Baseline points="20,536 200,536"/>
        <TextEquiv><Unicode>coffee, toffee and a balloon</Unicode></TextEquiv>
      </TextLine>
      <TextLine id="l10">
        <Coords points="20,560 476,560 476,608 20,608"/>
        <Baseline points="20,596 476,596"/>
        <TextEquiv><Unicode>Nothing else was sold that day.</Unicode></TextEquiv>
      </TextLine>
      <TextLine id="l11">
        <Coords points="20,620 490,620 490,668 20,668"/>
        <Baseline points="20,656 490,656"/>
        <TextEquiv><Unicode>The clerk closed the book at six.</Unicode></TextEquiv>
      </TextLine>
      <TextLine id="l12">
        <Coords points="20,680 464,680 464,728 20,728"/>
        <Baseline points="20,716 464,716"/>
        <TextEquiv><Unicode>He went home along the river.</Unicode></TextEquiv>
      </TextLine>
    </TextRegion>
  </Page>
</PcGts>
